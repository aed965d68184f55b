"""The step that trains a residual CycleGAN between sites."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fewslide.methods.style.networks import Discriminator, Generator, for_sites
from fewslide.methods.style.settings import StyleSettings
from fewslide.metrics.fidelity import mean_ssim
from fewslide.models.device import Device
from fewslide.training.tiles import Sampler

SSIM_PIXELS = 16 * 64**2


def generator_losses(
    real: Tensor, fake: Tensor, cycled: Tensor, same: Tensor, verdict: Tensor, style: StyleSettings
) -> dict[str, Tensor]:
    """Return the four weighted losses for images of one site.

    `fake` is `real` translated away, and `cycled` is that translated back. `same` is `real` put through the
    generator towards its own site. `verdict` is the other site's discriminator on `fake`.
    """
    errors = (cycled - real).abs().flatten(1)
    worst = errors.topk(max(round(errors.shape[1] * style.cycle_worst_share), 1), sorted=False).values
    return {
        "adversarial": (verdict - 1).square().mean(),
        "cycle": style.cycle_weight * worst.mean(),
        "identity": style.identity_weight * (same - real).abs().mean(),
        "residual": style.residual_weight * (fake - real).abs().mean(),
    }


Batch = tuple[np.ndarray, list[np.ndarray]]
"""(B, 2) numbers of sites, and the (B, H, W, 3) tiles of each of the two columns."""


class CycleGan:
    """Learns to translate both directions between each of `pairs`, which are numbers in `sites`."""

    def __init__(
        self, sites: Sequence[Sampler], pairs: Sequence[tuple[int, int]], style: StyleSettings, device: Device
    ) -> None:
        self._sites, self._pairs, self._style, self.device = sites, pairs, style, device
        self.generator, self._discriminator = (
            device.place(for_sites(kind, style, len(sites))) for kind in (Generator, Discriminator)
        )
        self.modules = nn.ModuleDict({"generators": self.generator, "discriminators": self._discriminator})
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(part.parameters(), betas=(0.5, 0.999), fused=True)
            for part in self.modules.values()
        ]

    def draw(self, index: int, rng: np.random.Generator, count: int = 0) -> Batch:
        pairs = rng.choice(self._pairs, count or self._style.batch)
        return pairs, [
            np.stack([self._sites[site].draw(1, index, rng)[0].image for site in side]) for side in pairs.T
        ]

    def _directions(self, pairs: np.ndarray) -> list[Tensor]:
        there = torch.tensor(pairs, device=self.device.name)
        return [there, there.flip(1)]

    def update(self, batch: Batch, progress: float) -> Tensor:
        directions, reals = (
            self._directions(batch[0]),
            [self.device.images(pixels) * 2 - 1 for pixels in batch[1]],
        )
        fakes, total = [], []
        self._discriminator.requires_grad_(False)
        for real, away, back in zip(reals, directions, directions[::-1], strict=True):
            with self.device.autocast():
                fake = self.generator(real, away)
                cycled, same = self.generator(torch.cat([fake, real]), back.repeat(2, 1)).chunk(2)
                verdict = self._discriminator(fake, away)
            loss = torch.stack(
                list(generator_losses(real, fake, cycled, same, verdict, self._style).values())
            ).sum()
            loss.backward()
            fakes.append(fake.detach())
            total.append(loss.detach())
        self._discriminator.requires_grad_(True)
        for real, fake, direction in zip(reals[::-1], fakes, directions, strict=True):
            with self.device.autocast():
                on_real, on_fake = self._discriminator(torch.cat([real, fake]), direction.repeat(2, 1)).chunk(
                    2
                )
            (((on_real - 1).square().mean() + on_fake.square().mean()) / 2).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(total).sum()

    @torch.inference_mode()
    def validate(self) -> float:
        """Return the SSIM of translations against their inputs, capped at `min_ssim`.

        The loop keeps the latest of equal scores, and so the last state that preserved structure.
        """
        scores = []
        pairs, tiles = self.draw(0, np.random.default_rng(0), max(SSIM_PIXELS // self._style.tile**2, 4))
        for pixels, directions in zip(tiles, self._directions(pairs), strict=True):
            translated = translate(self.generator, self.device.images(pixels), directions, self.device)
            scores.append(mean_ssim(pixels / 255, translated.permute(0, 2, 3, 1).cpu().numpy()))
        return min(*scores, self._style.min_ssim)


@torch.no_grad()
def translate(generator: nn.Module, images: Tensor, directions: Tensor, device: Device) -> Tensor:
    """Translate (B, 3, H, W) images from 0 to 1 into the style of each one's target site."""
    with device.autocast():
        return generator(images * 2 - 1, directions).add(1).div(2).clamp(0, 1)
