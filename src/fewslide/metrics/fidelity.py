"""How far apart two sets of images are, and how much of an image a translation keeps."""

import numpy as np
from skimage.metrics import structural_similarity

SAMPLE = 100


def mean_ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean SSIM between two (B, H, W, 3) batches from 0 to 1."""
    pairs = zip(first.astype(np.float32), second.astype(np.float32), strict=True)
    return float(np.mean([structural_similarity(a, b, data_range=1, channel_axis=2) for a, b in pairs]))


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Fréchet distance between (N, D) and (M, D) features: the FID, on Inception's.

    The trace of the root of the covariances' product equals the sum of the singular values of an N x M
    matrix, which is exact and quick where there are fewer images than features.
    """
    a, b = ((x - x.mean(axis=0)) / np.sqrt(len(x) - 1) for x in (first.astype(float), second.astype(float)))
    means = np.square(first.mean(axis=0, dtype=float) - second.mean(axis=0, dtype=float)).sum()
    return float(means + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.svdvals(a @ b.T).sum())


def bootstrapped_fid(first: np.ndarray, second: np.ndarray | None, draws: int) -> np.ndarray:
    """Return the FID of each draw of SAMPLE rows, with replacement, from a random half of each set.

    Without `second` it is between the two halves of `first`. Few distinct images inflate the FID, and the
    halving lets that figure and those between sets rest on equally many.
    """
    rng, joined = np.random.default_rng(0), first if second is None else np.concatenate([first, second])
    turned = np.linalg.qr(joined.T.astype(float)).R.T  # The same distances, in fewer dimensions.
    own, other = turned[: len(first)], turned[len(first) :]
    found = []
    for _ in range(draws):
        half, rest = np.array_split(rng.permutation(own), 2)
        if second is not None:
            rest = np.array_split(rng.permutation(other), 2)[0]
        found.append(frechet_distance(rng.choice(half, SAMPLE), rng.choice(rest, SAMPLE)))
    return np.array(found)
