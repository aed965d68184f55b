"""The networks of a residual CycleGAN. They work on images from -1 to 1."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.study.settings import Style


def _layer(inputs: int, outputs: int, norm: bool, stride: int = 1, side: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, padding=1),
        nn.InstanceNorm2d(outputs, affine=True) if norm else nn.Identity(),
        nn.LeakyReLU(0.2),
    )


class Generator(nn.Module):
    """A U-Net with residual blocks at its base. Its output is the input plus a tanh residual."""

    def __init__(self, style: Style) -> None:
        super().__init__()
        widths, norm = [style.filters * 2**level for level in range(style.levels)], style.instance_norm
        pairs = list(pairwise(widths))
        self.first = _layer(3, widths[0], norm)
        self.down = nn.ModuleList(_layer(fine, coarse, norm, stride=2) for fine, coarse in pairs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(widths[-1], widths[-1], norm), _layer(widths[-1], widths[-1], norm))
            for _ in range(style.blocks)
        )
        self.up = nn.ModuleList(_layer(coarse + fine, fine, norm) for fine, coarse in reversed(pairs))
        self.last = nn.Conv2d(widths[0], 3, 1)
        for parameter in self.last.parameters():  # Training starts from the identity.
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        maps, skips = self.first(images), []
        for layer in self.down:
            skips.append(maps)
            maps = layer(maps)
        for block in self.blocks:
            maps = maps + block(maps)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            maps = layer(
                torch.cat([functional.interpolate(maps, skip.shape[2:], mode="nearest"), skip], dim=1)
            )
        return images + self.last(maps).float().tanh()


def patch_critic(style: Style) -> nn.Module:
    """A PatchGAN: it scores each patch of an image as real or translated."""
    widths = [3, *(style.critic_filters * 2**level for level in range(style.critic_layers + 1))]
    layers = [
        _layer(
            widths[n],
            widths[n + 1],
            style.instance_norm and n > 0,
            2 if n < style.critic_layers else 1,
            side=4,
        )
        for n in range(style.critic_layers + 1)
    ]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1))
