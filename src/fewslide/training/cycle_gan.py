"""The step that trains a residual CycleGAN between two sites."""

import numpy as np
import torch
from torch import Tensor, nn

from fewslide.metrics.fidelity import mean_ssim
from fewslide.models.device import Device
from fewslide.models.translators import Generator, patch_critic
from fewslide.study.settings import Style
from fewslide.training.tiles import Sampler

SSIM_PIXELS = 16 * 64**2


def generator_losses(
    real: Tensor, fake: Tensor, cycled: Tensor, same: Tensor, verdict: Tensor, style: Style
) -> dict[str, Tensor]:
    """The four weighted losses for images of one site.

    `fake` is `real` translated away, and `cycled` is that translated back. `same` is `real` put through the
    generator towards its own site. `verdict` is the other site's critic on `fake`.
    """
    errors = (cycled - real).abs().flatten(1)
    worst = errors.topk(max(round(errors.shape[1] * style.cycle_worst_share), 1), sorted=False).values
    return {
        "adversarial": (verdict - 1).square().mean(),
        "cycle": style.cycle_weight * worst.mean(),
        "identity": style.identity_weight * (same - real).abs().mean(),
        "residual": style.residual_weight * (fake - real).abs().mean(),
    }


class CycleGan:
    """Generator n translates site n to the other site, and critic n judges images of site n."""

    def __init__(self, sites: tuple[Sampler, Sampler], style: Style, device: Device) -> None:
        self._sites, self._style, self.device = sites, style, device
        self.generators = device.place(nn.ModuleList(Generator(style) for _ in sites))
        self._critics = device.place(nn.ModuleList(patch_critic(style) for _ in sites))
        self.modules = nn.ModuleDict({"generators": self.generators, "critics": self._critics})
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(part.parameters(), betas=(0.5, 0.999), fused=True)
            for part in self.modules.values()
        ]

    def draw(self, index: int, rng: np.random.Generator, count: int = 0) -> list[np.ndarray]:
        return [
            np.stack([t.image for t in site.draw(count or self._style.batch, index, rng)])
            for site in self._sites
        ]

    def update(self, batch: list[np.ndarray], progress: float) -> Tensor:
        reals, fakes, total = [self.device.images(pixels) * 2 - 1 for pixels in batch], [], []
        self._critics.requires_grad_(False)
        for own, real in enumerate(reals):
            with self.device.autocast():
                fake = self.generators[own](real)
                cycled, same = self.generators[1 - own](torch.cat([fake, real])).chunk(2)
                verdict = self._critics[1 - own](fake).float()
            loss = torch.stack(
                list(generator_losses(real, fake, cycled, same, verdict, self._style).values())
            ).sum()
            loss.backward()
            fakes.append(fake.detach())
            total.append(loss.detach())
        self._critics.requires_grad_(True)
        for own, real in enumerate(reals):
            with self.device.autocast():
                on_real, on_fake = self._critics[own](torch.cat([real, fakes[1 - own]])).float().chunk(2)
            (((on_real - 1).square().mean() + on_fake.square().mean()) / 2).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(total).sum()

    @torch.inference_mode()
    def validate(self) -> float:
        """SSIM of translations against their inputs, capped at `min_ssim`.

        The loop keeps the latest of equal scores, and so the last state that preserved structure.
        """
        scores = []
        batch = self.draw(0, np.random.default_rng(0), max(SSIM_PIXELS // self._style.tile**2, 4))
        for generator, pixels in zip(self.generators, batch, strict=True):
            translated = translate(generator, self.device.images(pixels), self.device)
            scores.append(mean_ssim(pixels / 255, translated.permute(0, 2, 3, 1).cpu().numpy()))
        return min(*scores, self._style.min_ssim)


@torch.no_grad()
def translate(generator: nn.Module, images: Tensor, device: Device) -> Tensor:
    """(B, 3, H, W) from 0 to 1, in the other site's style."""
    with device.autocast():
        return generator(images * 2 - 1).add(1).div(2).clamp(0, 1)
