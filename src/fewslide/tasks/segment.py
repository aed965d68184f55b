"""Tissue segmentation: a class for each pixel."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewslide.annotations.conventions import plain
from fewslide.annotations.geojson_writer import predicted_features
from fewslide.annotations.labels import Labels
from fewslide.annotations.tracing import trace
from fewslide.errors import InputError
from fewslide.metrics.overlap import confusion, overlap_scores
from fewslide.models.bundle import Card
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import UNLABELLED, Area, Raster, value_counts
from fewslide.slides.slide import Slide, View
from fewslide.slides.tissue import find_stained
from fewslide.study.class_roles import tumour_and_stroma
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.area_labels import read_area_labels
from fewslide.tasks.base import Sample, Sizes, Tile, rare, value_shares
from fewslide.tasks.blending import Blender, best_class

SPECK_PX = 32
"""UNet++ decides each pixel alone. Its specks would be most of the shapes, and too many for QuPath."""


class Segment:
    score = "dice"

    def read_labels(self, row: Row, settings: Settings, notes: list[str]) -> Labels | None:
        return read_area_labels(row, settings, notes)

    def check_classes(self, amounts: np.ndarray, settings: Settings) -> None:
        if np.count_nonzero(amounts) < 2:
            raise InputError(
                f"Only the class {settings.classes[amounts.argmax()]!r} is labelled, so a model would "
                "predict it everywhere. Annotate another class, or draw Region* boxes round the fully "
                "annotated areas and set fill_class. In a mask, 255 is unlabelled and classes count from 0."
            )

    def sizes(self, samples: Sequence[Sample], mpp: float) -> Sizes:
        return Sizes(tile=192, window=1024, overlap=128, min_steps=300)

    def census(self, labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
        shares = value_shares(labels.area, view, windows, classes)
        return np.column_stack([shares, shares.sum(axis=1)])

    def draw_weights(
        self, census: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int
    ) -> np.ndarray:
        return census[:, -1] * np.where(census[:, :-1] @ rare(totals), oversample, 1)

    def loss(self, output: Tensor, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor:
        areas = np.stack([tile.area for tile in tiles])
        if (areas == UNLABELLED).all():
            return output.sum() * 0
        target = torch.from_numpy(areas).to(output.device, non_blocking=True).long()
        return functional.cross_entropy(output.float(), target, class_weights, ignore_index=UNLABELLED)

    def tissue(self, slide: Slide, card: Card) -> Area:
        return find_stained(slide, card.tissue)

    def stitcher(self, card: Card, slide: Slide, wanted: Raster) -> Blender:
        return Blender(slide.at(card.mpp), card.window, card.overlap, wanted)

    def tally_tile(self, tile: Tile, output: Tensor, card: Card) -> np.ndarray:
        return confusion(tile.area, best_class(output), len(card.classes))

    def tally(self, truth: Labels, predicted: Labels, view: View, card: Card) -> np.ndarray:
        classes = len(card.classes)
        matrix = np.zeros((classes, classes + 1), np.int64)
        for window in _windows_on(truth.area, view):
            true, found = (side.area.read(view.scale, window) for side in (truth, predicted))
            matrix += confusion(true, found, classes)
        return matrix

    def pool(self, tallies: Sequence[np.ndarray]) -> np.ndarray:
        return np.sum(tallies, axis=0)

    def scores(self, tally: np.ndarray, card: Card) -> dict[str, np.ndarray]:
        return overlap_scores(tally)

    def resampled(self, cases: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
        return overlap_scores(np.tensordot(counts, np.array(cases), 1))["dice"]

    def details(self, tally: np.ndarray, card: Card) -> dict[str, Any]:
        return {"confusion": tally[:, :-1].tolist(), "taken_for_glass": tally[:, -1].tolist()}

    def features(self, predicted: Labels, view: View, card: Card, editable: bool = False) -> Iterator[str]:
        speck = 0 if card.architecture == "light" else SPECK_PX
        traced = trace(predicted.area, view, workers=torch.get_num_threads(), speck=speck)
        for index, polygons in traced.items():
            yield from predicted_features(polygons, np.full(len(polygons), index), card.classes, card.colours)

    def summarise(self, predicted: Labels, view: View, card: Card) -> list[dict[str, Any]]:
        pixels = np.zeros(256, np.int64)
        for window in _windows_on(predicted.area, view):
            pixels += value_counts(predicted.area.read(view.scale, window))
        areas = pixels[: len(card.classes)] * (view.mpp / 1000) ** 2
        row: dict[str, Any] = {"tissue mm2": round(float(areas.sum()), 6)}
        for column, area in zip(_area_columns(card.classes), areas.tolist(), strict=True):
            row[column] = round(area, 6)
        if pair := tumour_and_stroma(card.classes):
            tumour, stroma = areas[list(pair)].tolist()
            row["tumour-stroma ratio"] = round(tumour / (tumour + stroma), 4) if tumour + stroma else None
        return [row]


def _windows_on(raster: Raster, view: View) -> list[Window]:
    return [window for window in cover(view.size, 2048) if raster.touches(window.level0(view.scale))]


def _area_columns(classes: Sequence[str]) -> list[str]:
    """The summary's column for each class. A class named like one of our own areas is told apart from it."""
    return [f"{name} mm2" + " (class)" * (plain(name) in ("tissue", "unreadable")) for name in classes]
