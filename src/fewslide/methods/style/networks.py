"""The networks of a residual CycleGAN. They work on images from -1 to 1."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.methods.style.settings import StyleSettings


def _layer(inputs: int, outputs: int, norm: bool, stride: int = 1, side: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, padding=1),
        nn.InstanceNorm2d(outputs, affine=True) if norm else nn.Identity(),
        nn.LeakyReLU(0.2),
    )


class Generator(nn.Module):
    """A U-Net with residual blocks at its base. Its output is the input plus a tanh residual.

    With `sites` it serves them all: the source and the target each scale and shift every channel.
    """

    def __init__(self, style: StyleSettings, sites: int = 0) -> None:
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
        self._steered = [widths[0], widths[-1], widths[0]]
        self.looks = nn.Parameter(0.2 * torch.randn(2, sites, 2 * sum(self._steered))) if sites else None

    def forward(self, images: Tensor, directions: Tensor) -> Tensor:
        """Translate images. `directions` (B, 2) holds the numbers of each one's source and target site."""
        maps, skips = self._steer(self.first(images), directions, 0), []
        for layer in self.down:
            skips.append(maps)
            maps = layer(maps)
        maps = self._steer(maps, directions, 1)
        for block in self.blocks:
            maps = maps + block(maps)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            maps = layer(
                torch.cat([functional.interpolate(maps, skip.shape[2:], mode="nearest"), skip], dim=1)
            )
        return images + self.last(self._steer(maps, directions, 2)).float().tanh()

    def _steer(self, maps: Tensor, directions: Tensor, place: int) -> Tensor:
        if self.looks is None:
            return maps
        look = (self.looks[0, directions[:, 0]] + self.looks[1, directions[:, 1]]).to(maps.dtype)
        gain, shift = (half.split(self._steered, 1)[place][..., None, None] for half in look.chunk(2, 1))
        return torch.addcmul(shift, maps, 1 + gain)


class Discriminator(nn.Sequential):
    """A PatchGAN: it scores each patch of an image as real or translated. With `sites`, for any of them."""

    def __init__(self, style: StyleSettings, sites: int = 0) -> None:
        depth = style.critic_layers
        widths = [3, *(style.critic_filters * 2**level for level in range(depth + 1))]
        layers = [
            _layer(widths[n], widths[n + 1], style.instance_norm and n > 0, 2 if n < depth else 1, side=4)
            for n in range(depth + 1)
        ]
        super().__init__(*layers, nn.Conv2d(widths[-1], sites or 1, 4, padding=1))

    def forward(self, images: Tensor, directions: Tensor) -> Tensor:  # type: ignore[override]
        """Return (B, h, w): how much each patch looks like its target site."""
        verdicts = super().forward(images).float()
        return verdicts[torch.arange(len(images)), directions[:, 1] if verdicts.shape[1] > 1 else 0]


class OneEachWay(nn.ModuleList):
    """A network for each direction between two sites, as in the paper. A batch goes in one direction."""

    def forward(self, images: Tensor, directions: Tensor) -> Tensor:
        return self[int(directions[0, 0])](images, directions)


def for_sites(kind: type[Generator] | type[Discriminator], style: StyleSettings, sites: int) -> nn.Module:
    return kind(style, sites) if style.shared else OneEachWay([kind(style), kind(style)])
