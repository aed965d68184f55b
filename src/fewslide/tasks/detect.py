"""Object detection: a box and a class for each object."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from torch import Tensor

from fewslide.annotations.geojson_writer import predicted_features
from fewslide.annotations.labels import Labels
from fewslide.errors import InputError
from fewslide.metrics.boxes import Matches, first_choices, resampled_ap
from fewslide.models.bundle import Card
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.slides.slide import Slide, View
from fewslide.slides.tissue import find_sections, find_tissue
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.base import Sample, Sizes, Tile, rare, value_shares
from fewslide.tasks.box_labels import read_box_labels
from fewslide.tasks.box_loss import detection_loss
from fewslide.tasks.box_stitching import BoxStitcher, boxes_from, pixel_at_centres

LIKELY = 0.3
"""Soft pseudo-labels count by their scores. A tile holds an object from this amount on."""


class Detect:
    score = "ap50"

    def read_labels(self, row: Row, settings: Settings, notes: list[str]) -> Labels | None:
        return read_box_labels(row, settings, notes)

    def check_classes(self, amounts: np.ndarray, settings: Settings) -> None:
        if not amounts.any():
            raise InputError("The annotated training slides hold no objects, so there is nothing to learn.")

    def sizes(self, samples: Sequence[Sample], mpp: float) -> Sizes:
        sides = np.concatenate([s.labels.boxes.sizes.max(axis=1) * s.row.slide.mpp / mpp for s in samples])
        large, largest = np.percentile(sides, [98, 99.9])
        if largest > 1024:
            raise InputError(
                f"The largest objects are {largest:.0f} px wide at {mpp:g} µm/px, above the limit of 1024. "
                f"Set mpp to about {mpp * largest / 300:.2g}."
            )
        overlap = max(32 * math.ceil(1.3 * largest / 32), 64)
        tile = max(32 * math.ceil(1.5 * large / 32), 128)
        # An encoder's last stage takes half the time of a step, and small objects do not need its reach.
        max_stride = 16 if large <= 128 else 32
        return Sizes(tile, max(1024, 3 * overlap), overlap, min_steps=600, max_stride=max_stride)

    def census(self, labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
        census = np.zeros((len(windows), classes + 1))
        census[:, -1] = value_shares(labels.area, view, windows, 1)[:, 0]
        frames = shapely.box(*np.array([window.level0(view.scale) for window in windows]).T)
        window, box = shapely.STRtree(shapely.points(labels.boxes.centres)).query(frames)
        np.add.at(census, (window, labels.boxes.classes[box]), labels.boxes.scores[box])
        return census

    def draw_weights(
        self, census: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int
    ) -> np.ndarray:
        objects, labelled = census[:, :-1], census[:, -1]
        # A teacher that finds nothing in a tile may simply have failed there.
        empty = 0 if pseudo else labelled / 2
        repeats = np.where(objects @ rare(totals) >= LIKELY, oversample, 1)
        return np.where(objects.sum(axis=1) >= LIKELY, np.sqrt(labelled) * repeats, empty)

    def loss(self, output: Any, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor:
        return detection_loss(output, tiles, class_weights)

    def tissue(self, slide: Slide, card: Card) -> Area:
        return find_tissue(slide, card.tissue)

    def stitcher(self, card: Card, slide: Slide, wanted: Raster) -> BoxStitcher:
        return BoxStitcher(card, slide, wanted)

    def tally_tile(self, tile: Tile, output: Tensor, card: Card) -> Matches:
        found = boxes_from(output, card.nms_iou)
        found = found[pixel_at_centres(tile.area, found.centres) != UNLABELLED]
        return Matches.between(tile.boxes, found, len(card.classes))

    def tally(self, truth: Labels, predicted: Labels, view: View, card: Card) -> Matches:
        return Matches.between(truth.boxes, predicted.boxes, len(card.classes))

    def pool(self, tallies: Sequence[Matches]) -> Matches:
        return Matches.pooled(tallies)

    def scores(self, tally: Matches, card: Card) -> dict[str, np.ndarray]:
        return tally.scores_at(card.confidence)

    def resampled(self, cases: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
        return resampled_ap(cases, counts)

    def details(self, tally: Matches, card: Card) -> dict[str, Any]:
        curves = zip(card.classes, tally.precision_curves().round(4), tally.truth, strict=True)
        return {
            "confidence": card.confidence,
            "confusion": tally.confusion(card.confidence).tolist(),
            "precision_by_recall": {name: curve.tolist() for name, curve, count in curves if count},
        }

    def features(self, predicted: Labels, view: View, card: Card, editable: bool = False) -> Iterator[str]:
        boxes, kind = predicted.boxes, "annotation" if editable else "detection"
        measurements = [{"confidence": round(float(score), 4)} for score in boxes.scores]
        outlines = shapely.box(*boxes.xyxy.T)
        return predicted_features(outlines, boxes.classes, card.classes, card.colours, kind, measurements)

    def summarise(self, predicted: Labels, view: View, card: Card) -> list[dict[str, Any]]:
        """A row for each section that holds objects. There is no total: serial sections repeat objects."""
        tissue = find_tissue(view.slide, True)
        sections = find_sections(tissue)
        boxes = first_choices(predicted.boxes)
        centres = boxes.centres
        section_of = pixel_at_centres(sections, centres / tissue.scale)
        rows = []
        for number, section in enumerate(np.unique(section_of) if len(centres) else [1], 1):
            inside = section_of == section
            counts = np.bincount(boxes.classes[inside], minlength=len(card.classes)).tolist()
            total = sum(counts)
            x, y = centres[inside].mean(axis=0).round().astype(int).tolist() if total else (None, None)
            row: dict[str, Any] = {"section": number, "centre x": x, "centre y": y, "objects": total}
            for name, count in zip(card.classes, counts, strict=True):
                row |= {f"{name} count": count, f"{name} share": round(count / total, 4) if total else None}
            named = [(n, c) for n, c in zip(card.classes, counts, strict=True) if n in card.rare_classes or c]
            row["in words"] = "; ".join(f"{count} of {total} objects: {name}" for name, count in named)
            rows.append(row)
        return rows


def calibrated(card: Card, tallies: Sequence[Matches], totals: np.ndarray) -> Card:
    """The card with the threshold that suits the validation slides, and with the rare classes named."""
    best = Matches.pooled(tallies).best_confidence() if tallies else None
    names = [name for name, is_rare in zip(card.classes, rare(totals), strict=True) if is_rare]
    return card.model_copy(update={"confidence": round(best or card.confidence, 4), "rare_classes": names})
