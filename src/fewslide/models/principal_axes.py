"""Shortening an encoder's wide features to their principal components."""

import torch
from torch import Tensor


def principal_axes(features: Tensor, count: int, whitening: float) -> tuple[Tensor, Tensor]:
    """Return the mean of (N, D) features, and (D, count) axes on which they have a length of about 1.

    With a `whitening` of 0 the components keep their variances, and with 1 all have the same.
    """
    features = features.float()
    mean, spread = features.mean(0), features.std(0, correction=0)
    spread += 0.01 * spread.mean() + 1e-6
    standard = (features - mean) / spread
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
    variances, axes = variances.flip(0)[:count].clamp(min=1e-3), axes.flip(1)[:, :count]
    scales = variances ** (-whitening / 2) / (variances ** (1 - whitening)).sum().sqrt()
    return mean, axes * scales / spread[:, None]
