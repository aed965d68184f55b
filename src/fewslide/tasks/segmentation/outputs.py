"""What `predict` writes for a segmenter: outlines, a mask, and the area of each class."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.geojson_writer import predicted_features
from fewslide.annotations.labels import Labels
from fewslide.annotations.tracing import trace
from fewslide.models.bundle import ModelConfig
from fewslide.slides.rasters import value_counts
from fewslide.slides.slide import View
from fewslide.slides.writers import write_mask
from fewslide.study.class_roles import tumour_and_stroma
from fewslide.study.sorting import MASK
from fewslide.tasks.windows import windows_on
from fewslide.threads import cpu_threads, prefetch

SPECK_PX = 32
"""Smaller shapes from UNet++ are dropped. It decides each pixel alone, and leaves too many for QuPath."""


def features(predicted: Labels, view: View, config: ModelConfig, editable: bool = False) -> Iterator[str]:
    speck = SPECK_PX if config.architecture == "unet++" else 0
    traced = trace(predicted.area, view, workers=cpu_threads(), speck=speck)

    def of_class(index: int) -> Iterator[str]:
        classes = np.full(len(traced[index]), index)
        return predicted_features(traced[index], classes, config.classes, config.colours)

    for texts in prefetch(of_class, traced, cpu_threads()):
        yield from texts


def summary_rows(predicted: Labels, view: View, config: ModelConfig) -> list[dict[str, Any]]:
    pixels = np.zeros(256, np.int64)
    for window in windows_on(predicted.area, view):
        pixels += value_counts(predicted.area.read(view.scale, window))
    areas = pixels[: len(config.classes)] * (view.mpp / 1000) ** 2
    row: dict[str, Any] = {"tissue mm2": round(float(areas.sum()), 6)}
    for column, area in zip(_area_columns(config.classes), areas.tolist(), strict=True):
        row[column] = round(area, 6)
    if pair := tumour_and_stroma(config.classes):
        tumour, stroma = areas[list(pair)].tolist()
        row["tumour-stroma ratio"] = round(tumour / (tumour + stroma), 4) if tumour + stroma else None
    return [row]


def _area_columns(classes: Sequence[str]) -> list[str]:
    """Return each class's column in the summary, with a suffix where it would clash with one of ours."""
    return [
        f"{name} mm2" + " (class)" * (normalise_name(name) in ("tissue", "unreadable")) for name in classes
    ]


def write_files(predicted: Labels, view: View, config: ModelConfig, stem: Path) -> None:
    write_mask(stem.with_name(stem.name + MASK), predicted.area, view, workers=cpu_threads())
