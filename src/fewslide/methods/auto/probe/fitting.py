"""The stage that encodes the annotated and the unannotated windows once, and solves the probes on them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from fewslide.cohort.cohort import slide_key
from fewslide.files import digest
from fewslide.inference.predictor import padded
from fewslide.methods.auto.experts import class_shares, cropped_to_slide
from fewslide.methods.auto.pool import Pool
from fewslide.methods.auto.probe import ridge
from fewslide.methods.auto.probe.borders import with_fine_borders
from fewslide.methods.auto.settings import AutoSettings
from fewslide.models.device import on_cpu
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.principal_axes import principal_axes
from fewslide.models.tile_encoder import TILE
from fewslide.progress import track
from fewslide.runs.run import Run
from fewslide.stages.cache import Stage
from fewslide.study.settings import Training
from fewslide.tasks.samples import Sample, Tile
from fewslide.threads import prefetch
from fewslide.training.colour import density_moments, mixed_densities, moment_match, stain_jitter
from fewslide.training.tiles import TileSet, varied

COMPONENTS, WHITENING = 128, 0.5
AXES_WINDOWS = 100
"""The most unannotated windows that help to find the principal axes. The others are stored short."""
RESTAINED_TILES, STAIN_JITTER = 64, 0.08
POOL_CELLS = 60_000
"""The most unlabelled cells that self-training uses."""
WITHOUT_VALIDATION, WITH_VALIDATION = "first.safetensors", "second.safetensors"


class LinearProbe(nn.Module):
    """Gives an image's (C, h, w) probabilities. It has those of the pool's windows without encoding them."""

    mean: Tensor
    axes: Tensor
    weights: Tensor

    def __init__(self, tensors: dict[str, Tensor], features: Callable[[], PatchFeatures]) -> None:
        super().__init__()
        for name in ("mean", "axes", "weights"):
            self.register_buffer(name, tensors.pop(name))
        self._of_pool, self._features = tensors, features

    def forward(self, image: Tensor) -> Tensor:
        scores = self._of_pool.get(_fingerprint(image))
        if scores is None:
            grid = self._features()(image)
            with torch.autocast(image.device.type, enabled=False):
                scores = _scores(_projected(grid, self.mean, self.axes), self.weights)
        with torch.autocast(image.device.type, enabled=False):
            return with_fine_borders(scores.to(image.device), image).softmax(0)


@dataclass(frozen=True, eq=False)
class Probe:
    stage: Stage
    file: str
    features: Callable[[], PatchFeatures]
    mpp: float

    @property
    def key(self) -> str:
        return f"{self.stage.key} {self.file}"

    def load(self) -> LinearProbe:
        # A copy, since Windows cannot delete a file that is still mapped.
        return LinearProbe(on_cpu(load_file(self.stage.folder / self.file)), self.features)


def fit_probes(run: Run, features: Frozen[PatchFeatures], pool: Pool) -> tuple[Probe, Probe]:
    """Return a probe that has not learnt from the validation cases, and one that has."""
    inputs = run.settings.model_dump(include={"seed", "mpp"}) | {
        "encoder": features.encoder.identity,
        "samples": [[sample.key for sample in group] for group in (run.annotated, run.validation)],
        "pool": digest([[slide_key(row), places] for row, places in pool.items()]),
        "tiles": _most_tiles(run),
    }
    stage = run.stages.run("probes", inputs, _Encoding(run, features, pool).save_probes, version=2)
    mpp = run.settings.mpp
    return Probe(stage, WITHOUT_VALIDATION, features, mpp), Probe(stage, WITH_VALIDATION, features, mpp)


def _most_tiles(run: Run) -> int:
    """Return how many annotated tiles are encoded: a quarter of the pool's area."""
    return max(AutoSettings.of(run.settings).pool_pixels(run.plan) // TILE**2 // 4, 16)


@dataclass(frozen=True, eq=False)
class _Encoding:
    run: Run
    features: Callable[[], PatchFeatures]
    pool: Pool

    def save_probes(self, folder: Path) -> None:
        run, most = self.run, _most_tiles(self.run)
        training, validation = self._tiles(run.annotated, most), self._tiles(run.validation, most // 4)
        tiles = training + validation
        grids = self._each(lambda tile: self._encoded(self._image(tile.image)), tiles, "Encoding annotations")
        restained = self._restained(training)
        early = self._windows[:: len(self._windows) // AXES_WINDOWS + 1]
        encoded = dict(zip(early, self._each(self._encoded_window, early, "Sampling features"), strict=True))
        seen = [*grids[: len(training)], *(grid for _, grid in encoded.values())]
        typical = [grid[:, ::2, ::2].flatten(1).T for grid in seen]
        mean, axes = principal_axes(torch.cat(typical), COMPONENTS, WHITENING)

        def described(grid: Tensor) -> Tensor:
            return ridge.describe(_projected(grid, mean, axes))

        def examples(tile: Tile, grid: Tensor) -> ridge.Examples:
            shares = class_shares(tile, grid, len(run.settings.classes))
            # A tile with a stroke counts as much as one with full outlines.
            shares /= shares.sum(1).mean().clamp(min=0.01)
            return ridge.Examples(described(grid)[shares.any(1)], shares[shares.any(1)])

        def projected_window(read: Callable[[], np.ndarray]) -> tuple[str, Tensor]:
            key, grid = encoded.pop(read) if read in encoded else self._encoded_window(read)
            return key, _projected(grid, mean, axes).half()

        pairs = [(grids[index], grid) for index, grid in restained.items()]
        labelled = list(map(examples, tiles, grids, strict=True))
        changes = torch.cat([described(after) - described(before) for before, after in pairs])
        pool = dict(self._each(projected_window, self._windows, "Encoding unannotated windows"))
        step = sum(grid[0].numel() for grid in pool.values()) // POOL_CELLS | 1
        unlabelled = torch.cat(
            [changes[:0], *(ridge.describe(g.float())[::step].clone() for g in pool.values())]
        )
        for file, parts in ((WITHOUT_VALIDATION, labelled[: len(training)]), (WITH_VALIDATION, labelled)):
            weights = ridge.solve(ridge.Examples.joined(parts), unlabelled, changes)
            known = {key: _scores(grid.float(), weights) for key, grid in pool.items()}
            save_file(on_cpu(known | {"mean": mean, "axes": axes, "weights": weights}), folder / file)

    @cached_property
    def _windows(self) -> list[Callable[[], np.ndarray]]:
        """For each window of the pool, a function that reads it as the predictor will."""
        views = {row: row.slide.at(self.run.settings.mpp) for row in self.pool}
        return [partial(views[row].read, padded(place)) for row, own in self.pool.items() for place in own]

    def _tiles(self, samples: Sequence[Sample], most: int) -> list[Tile]:
        run = self.run
        tiles = TileSet.of(
            samples, run.task, run.settings.mpp, len(run.settings.classes), Training(tile=TILE)
        )
        amounts = tiles.counts[:, :-1] / np.sqrt(tiles.counts[:, -1:])
        return [cropped_to_slide(tiles, index) for index in varied(amounts, most)]

    def _restained(self, tiles: Sequence[Tile]) -> dict[int, Tensor]:
        """Return the features of some tiles in the colours of unannotated windows, by the tiles' indices."""
        rng, images = np.random.default_rng(self.run.settings.seed), {}
        torch.manual_seed(self.run.settings.seed)
        for index in rng.permutation(len(tiles))[:RESTAINED_TILES].tolist():
            pixels, image = tiles[index].image, self._image(tiles[index].image)[None]
            if self._windows:
                other = self._windows[rng.integers(len(self._windows))]()
                mix = moment_match(*(density_moments(p[::4, ::4].reshape(-1, 3)) for p in (pixels, other)))
                image = mixed_densities(image, torch.tensor(mix[None]).float())
            images[index] = stain_jitter(image, STAIN_JITTER)[0]
        grids = self._each(self._encoded, list(images.values()), "Encoding restained copies")
        return dict(zip(images, grids, strict=True))

    def _each[T, R](self, work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
        self.features()  # It is built once, before the threads need it.
        with self.run.device.in_streams(len(items)) as streams:
            return [r for _, r in zip(track(items, description), prefetch(work, items, streams), strict=True)]

    def _encoded_window(self, read: Callable[[], np.ndarray]) -> tuple[str, Tensor]:
        image = self._image(read())
        return _fingerprint(image), self._encoded(image)

    def _image(self, pixels: np.ndarray) -> Tensor:
        return self.run.device.images(pixels[None])[0]

    @torch.no_grad()
    def _encoded(self, image: Tensor) -> Tensor:
        with self.run.device.autocast():
            return self.features()(image).half().cpu()


def _projected(grid: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    return ((grid.permute(1, 2, 0) - mean) @ axes).permute(2, 0, 1)


def _scores(grid: Tensor, weights: Tensor) -> Tensor:
    return ridge.scores(ridge.describe(grid), weights).T.unflatten(1, grid.shape[1:])


def _fingerprint(image: Tensor) -> str:
    pixels = (image * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    return hashlib.sha256(pixels).hexdigest()[:16]
