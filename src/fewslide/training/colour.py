"""Colour augmentation, on the device. It assumes no particular stain."""

import numpy as np
import torch
from torch import Tensor

STAINED = 0.2
"""The optical density above which a pixel is not glass."""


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
    return mixed_densities(images, mix, tint)


def mixed_densities(images: Tensor, mix: Tensor, tint: Tensor | None = None) -> Tensor:
    """Multiply each pixel's optical densities by a (B or 1, 3, 3) matrix, and subtract a (B, 1, 3) tint."""
    # Pixels in rows, with the channel last: the layout that the images already have in memory.
    pixels = images.permute(0, 2, 3, 1)
    log_light = pixels.flatten(1, 2).add(1 / 255).log_() @ mix.to(images.device)
    if tint is not None:
        log_light += tint.to(images.device)
    return log_light.exp_().sub_(1 / 255).clamp_(0, 1).view(pixels.shape).permute(0, 3, 1, 2)


def density_moments(pixels: np.ndarray) -> np.ndarray:
    """Return the (3, 3) second moments of optical density of the stained ones of (N, 3) uint8 pixels."""
    density = -np.log((pixels + 1.0) / 256)
    stained = density[density.max(axis=1) > STAINED]
    return stained.T @ stained / max(len(stained), 1) + 1e-3 * np.eye(3)


def moment_match(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the matrix that takes densities' moments from `source` to `target` with the least change.

    It has no offset, so glass stays white.
    """
    root = _power(source, 0.5)
    return _power(source, -0.5) @ _power(root @ target @ root, 0.5) @ _power(source, -0.5)


def _power(symmetric: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * values**power) @ vectors.T
