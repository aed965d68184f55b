"""Colour augmentation, on the device. It assumes no particular stain."""

import torch
from torch import Tensor


def stain_jitter(images: Tensor, strength: float, density: float = 0) -> Tensor:
    """Mix the optical densities of each of (B, 3, H, W) images by a random matrix near the identity.

    `density` is the spread of a further log-normal gain, once for all channels and once for each.
    """
    if not strength and not density:
        return images
    count = len(images)
    mix = torch.eye(3) + strength * torch.randn(count, 3, 3) * (0.4 + 0.6 * torch.eye(3))
    mix = mix * torch.exp(strength * 1.3 * torch.randn(count, 1, 1))
    if density:
        mix = mix * torch.exp(density * (torch.randn(count, 1, 1) + torch.randn(count, 1, 3) - 0.4))
    tint = strength * 0.2 * torch.randn(count, 1, 3)
    # Pixels in rows, with the channel last: the layout that the images already have in memory.
    pixels = images.permute(0, 2, 3, 1)
    log_light = torch.baddbmm(
        tint.to(images.device), pixels.flatten(1, 2).add(1 / 255).log_(), mix.to(images.device)
    )
    return log_light.exp_().sub_(1 / 255).clamp_(0, 1).view(pixels.shape).permute(0, 3, 1, 2)
