"""A case's signature: the encoder's vectors of a few tiles that stand for its tumour."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist

from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.models.encoders import Encoder
from fewslide.models.features import Embedder, Frozen
from fewslide.runs.run import Run
from fewslide.slides.grid import whole_tiles
from fewslide.stages.cache import Stage, each
from fewslide.tasks.samples import Sample
from fewslide.tasks.windows import value_shares

_BATCH = 16


def representatives(vectors: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Return the vector nearest each of k centroids, or all distinct vectors if there are k or fewer."""
    from sklearn.cluster import KMeans  # It is slow to import, and every study loads the methods.

    distinct = np.unique(vectors, axis=0)
    if len(distinct) <= k:
        return distinct
    centroids = KMeans(k, n_init=10, random_state=seed).fit(vectors.astype(np.float64)).cluster_centers_
    return vectors[cdist(centroids, vectors).argmin(axis=1)]


def signatures(run: Run, encoder: Encoder, samples: Sequence[Sample], tumour: int) -> dict[str, np.ndarray]:
    """Return the (at most k, D) signature of each case. It is empty for a case with no tumour tile."""
    settings = SwarmSettings.of(run.settings)
    embedder = Frozen(Embedder, encoder, run.settings.device)

    @torch.inference_mode()
    def encode(sample: Sample, folder: Path) -> None:
        view, device = sample.row.slide.at(run.settings.mpp), run.device
        windows = whole_tiles(view.size, settings.tile)
        shares = value_shares(sample.labels.area, view, windows, tumour + 1)[:, tumour]
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(shares > settings.tumour_share))
        chosen = np.sort(chosen[: settings.max_tiles or None])
        vectors = []
        for start in range(0, len(chosen), _BATCH):
            tiles = np.stack([view.read_cached(windows[index]) for index in chosen[start : start + _BATCH]])
            network = embedder()
            with device.autocast():
                vectors.append(network(device.images(tiles)).cpu().numpy())
        np.save(folder / "vectors.npy", np.concatenate(vectors) if vectors else np.zeros((0, 0)))

    shared = settings.model_dump(include={"tile", "tumour_share", "max_tiles"})
    shared |= {"encoder": encoder.identity, "mpp": run.settings.mpp, "tumour": tumour}

    def encoded(sample: Sample) -> Stage:
        return run.stages.run("vectors", shared | {"sample": sample.key}, partial(encode, sample), version=2)

    files: dict[str, list[Path]] = {}
    for sample, stage in zip(samples, each(encoded, samples, "Encoding tumour tiles"), strict=True):
        files.setdefault(sample.row.case, []).append(stage.folder / "vectors.npy")
    found = {}
    for case, paths in files.items():
        vectors = [array for array in map(np.load, paths) if len(array)]
        found[case] = (
            representatives(np.concatenate(vectors), settings.k, run.settings.seed)
            if vectors
            else np.zeros(0)
        )
    return found
