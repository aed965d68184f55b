"""The windows on which the voting detector trains, each encoded once by the frozen encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewslide.annotations.labels import Boxes, Labels
from fewslide.methods.auto.pool import Pool, sample_windows
from fewslide.methods.auto.settings import AUTO_WINDOW, AutoSettings
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.progress import track
from fewslide.runs.labelling import clean_tissue
from fewslide.runs.run import Run
from fewslide.slides.artefacts import grandqc_path
from fewslide.slides.rasters import Mosaic, Without
from fewslide.slides.slide import View
from fewslide.stages.cache import Stage
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample, Tile
from fewslide.training.colour import STAINED, density_moments, mixed_densities, moment_match, stain_jitter
from fewslide.training.steps import class_weights, translated
from fewslide.training.tiles import Sampler, TileLocation, TileSet, cut

COPIES = 6
"""The most copies of each annotated window. Each has its own stain and scale."""
BEST_PX, ZOOM_JITTER = 64, 0.75
"""In the copies, an object of the typical size is this wide, or up to 1.75 times larger or smaller."""
RESTAINED_SHARE = 0.7
STAIN_JITTER, DENSITY_JITTER = 0.08, 0.1
OBJECT_SHARE = 0.7
"""This share of the training windows is drawn near objects, and the rest anywhere in the annotated area."""
SIDE_SHARE = 1 / 3
"""The windows of the validation cases, of scattered marks and of the pool, each as a share of the budget."""


@dataclass(frozen=True)
class EncodedTile:
    tile: Tile
    features: Tensor
    """(D, h, w), in half precision."""


@dataclass(frozen=True, eq=False)
class FeatureBank:
    """Each part is encoded on first use, which a resumed run may never reach."""

    run: Run
    encoder: Frozen[PatchFeatures]
    scale: float
    """How many of the study's working pixels make one pixel of the model."""
    typical_size: float
    """The objects' median size in working pixels, or more where the largest would not fit a window."""

    @property
    def budget(self) -> int:
        return AutoSettings.of(self.run.settings).pool_windows(self.run.plan)

    @cached_property
    def pool(self) -> Pool:
        run, grid = self.run, (round(AUTO_WINDOW * self.scale), 0)
        return sample_windows(
            run.unannotated, lambda row: run.tissue(row).labels.area, run.settings, grid, self._side_budget
        )

    @cached_property
    def annotated(self) -> list[EncodedTile]:
        """Scattered marks come on top of the budget, so that adding some takes nothing away."""
        complete = [sample for sample in self.run.annotated if not sample.labels.is_scattered]
        scattered = [sample for sample in self.run.annotated if sample.labels.is_scattered]
        return [
            *self._copies(complete, self.budget, OBJECT_SHARE, "Encoding annotated windows"),
            *self._copies(
                scattered, self._side_budget if complete else self.budget, 0, "Encoding single marks"
            ),
        ]

    @cached_property
    def validation(self) -> list[EncodedTile]:
        """These are drawn evenly, since counts are calibrated on them."""
        return self._copies(self.run.validation, self._side_budget, 0, "Encoding validation windows")

    @cached_property
    def unannotated(self) -> list[EncodedTile]:
        """Each tile's area is its clean tissue, less what a person has marked."""
        tiles = track(self._pool_tiles, "Encoding unannotated windows")
        return [self._encoded(tile, self.run.device.images(tile.image[None])) for tile in tiles]

    def save_pool_labels(self, labelled: Sequence[EncodedTile], folder: Path) -> None:
        """Write the labels of the `unannotated` windows, slide by slide, so that people can review them."""
        tiles = (own.tile for own in labelled)
        for number, (row, places) in enumerate(self.pool.items()):
            view, boxes = self._view(row), []
            area = Mosaic(view.size, view.scale)
            for place, tile in zip(places, tiles, strict=False):
                x, y = (round(start / self.scale) for start in place[:2])
                area.put(x, y, tile.area[: view.size[1] - y, : view.size[0] - x])
                boxes.append(tile.boxes.placed((tile.boxes.xyxy + [x, y] * 2) * view.scale))
            (folder / str(number)).mkdir(exist_ok=True)
            Labels(area, Boxes.joined(boxes)).save(folder / str(number), view)

    def load_pool_labels(self, stage: Stage) -> list[Sample]:
        return [
            Sample(
                row,
                Labels.load(stage.folder / str(number), self._view(row)),
                f"{stage.key} {number}",
                pseudo=True,
            )
            for number, row in enumerate(self.pool)
        ]

    def _view(self, row: Row) -> View:
        return row.slide.at(self.run.settings.mpp * self.scale)

    @property
    def _side_budget(self) -> int:
        return max(round(self.budget * SIDE_SHARE), 1)

    @cached_property
    def _pool_tiles(self) -> list[Tile]:
        run, tiles, side = self.run, list[Tile](), round(AUTO_WINDOW * self.scale)
        marks = {sample.row: sample.labels.area for sample in run.annotated}
        for row, places in self.pool.items():
            view = row.slide.at(run.settings.mpp)
            area = clean_tissue(view, run.settings, grandqc_path(row.slide, run.study.grandqc), places)
            sample = Sample(row, Labels(Without(area, marks[row]) if row in marks else area), "", pseudo=True)
            squares = (place._replace(width=side, height=side) for place in places)
            tiles += [cut(TileLocation(sample, view, square, view.whole), AUTO_WINDOW) for square in squares]
        return tiles

    @cached_property
    def _stains(self) -> list[np.ndarray]:
        return [moments for tile in self._pool_tiles if (moments := _stain_of(tile)) is not None]

    def _copies(
        self, samples: Sequence[Sample], most: int, object_share: float, description: str
    ) -> list[EncodedTile]:
        run = self.run
        changes = {
            "tile": AUTO_WINDOW,
            "tile_scales": [self.typical_size / BEST_PX],
            "tile_overlap": 0,
            "sampling": "random",
        }
        training = run.plan.training.model_copy(update=changes | {"zoom_jitter": ZOOM_JITTER})
        tiles = TileSet.of(samples, run.task, run.settings.mpp, len(run.settings.classes), training)
        if not len(tiles):
            return []
        scattered = [location.sample.labels.is_scattered for location in tiles.locations]
        weights = np.where(scattered, 1, tiles.counts[:, -1])
        if object_share and tiles.totals.any():
            objects = np.sqrt(tiles.counts[:, :-1] @ class_weights(tiles.totals, 1))
            weights = object_share * objects / objects.sum() + (1 - object_share) * weights / weights.sum()
        sampler, encoded = Sampler(tiles, weights, training, run.settings.seed), []
        self.encoder()  # Building it resets the seed.
        for index in track(range(min(most, COPIES * len(tiles))), description):
            rng = np.random.default_rng([run.settings.seed, index])
            (tile,) = sampler.draw(1, index, rng)
            assert tile
            encoded.append(self._encoded(tile, self._restained(tile, rng)))
        return encoded

    def _restained(self, tile: Tile, rng: np.random.Generator) -> Tensor:
        """Return the tile as a (1, 3, H, W) image, most often in the colours of an unannotated window."""
        torch.manual_seed(int(rng.integers(2**31)))
        image = self.run.device.images(tile.image[None])
        if self.run.styles:
            image = translated(image, [tile], self.run.styles)
        elif self._stains and rng.random() < RESTAINED_SHARE and (own := _stain_of(tile)) is not None:
            mix = moment_match(own, self._stains[rng.integers(len(self._stains))])
            image = mixed_densities(image, torch.tensor(mix[None]).float())
        return stain_jitter(image, STAIN_JITTER, DENSITY_JITTER)

    @torch.no_grad()
    def _encoded(self, tile: Tile, image: Tensor) -> EncodedTile:
        with self.run.device.autocast():
            features = self.encoder()(image[0]).half()
        return EncodedTile(replace(tile, image=np.zeros((1, 1, 3), np.uint8)), features)


def _stain_of(tile: Tile) -> np.ndarray | None:
    """Return the moments of the tile's optical density, or None if it is nearly all glass."""
    pixels = tile.image[::4, ::4].reshape(-1, 3)
    return density_moments(pixels) if (pixels.min(axis=1) < 255 * np.exp(-STAINED)).mean() > 0.1 else None
