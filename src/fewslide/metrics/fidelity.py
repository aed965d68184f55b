"""How far apart two sets of images are, and how much of an image a translation keeps."""

import numpy as np
from skimage.metrics import structural_similarity


def mean_ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Of two (B, H, W, 3) batches from 0 to 1."""
    pairs = zip(first.astype(np.float32), second.astype(np.float32), strict=True)
    return float(np.mean([structural_similarity(a, b, data_range=1, channel_axis=2) for a, b in pairs]))


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between Gaussians fitted to (N, D) and (M, D) features: the FID, on Inception's features.

    The trace of the root of the covariances' product equals the sum of the singular values of an N x M
    matrix, which is exact and quick where there are fewer images than features.
    """
    a, b = ((x - x.mean(axis=0)) / np.sqrt(len(x) - 1) for x in (first.astype(float), second.astype(float)))
    means = np.square(first.mean(axis=0, dtype=float) - second.mean(axis=0, dtype=float)).sum()
    return float(means + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.svdvals(a @ b.T).sum())
