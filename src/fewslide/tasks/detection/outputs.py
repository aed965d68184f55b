"""What `predict` writes for a detector: boxes, counts, and a gallery of the rare finds."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.geojson_writer import predicted_features
from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.slide import View
from fewslide.slides.tissue import find_sections, find_tissue, without_specks
from fewslide.slides.writers import write_mask
from fewslide.study.sorting import GALLERY, TISSUE
from fewslide.tasks.detection.matching import first_choices
from fewslide.tasks.detection.pictures import gallery
from fewslide.tasks.windows import pixel_at_centres
from fewslide.threads import cpu_threads, prefetch

OBJECTS_AT_ONCE = 4096


def features(predicted: Labels, view: View, config: ModelConfig, editable: bool = False) -> Iterator[str]:
    kind, count = "annotation" if editable else "detection", len(predicted.boxes)

    def part(start: int) -> Iterator[str]:
        boxes = predicted.boxes[np.arange(start, min(start + OBJECTS_AT_ONCE, count))]
        outlines = boxes.polygons
        measurements = measurements_of(boxes.scores, outlines, view.slide.mpp, config)
        return predicted_features(outlines, boxes.classes, config.classes, config.colours, kind, measurements)

    workers = cpu_threads() if config.outlines else 0  # Boxes are written in Python, where threads only wait.
    return chain.from_iterable(prefetch(part, range(0, count, OBJECTS_AT_ONCE), workers))


def measurements_of(
    scores: np.ndarray, outlines: np.ndarray, mpp: float, config: ModelConfig
) -> dict[str, np.ndarray]:
    """Return each measurement's value for each object."""
    measurements = {"confidence": scores.astype(float).round(4)}
    if config.outlines:
        areas = shapely.area(outlines) * mpp**2
        measurements |= {"area µm²": areas.round(1), "diameter µm": (2 * np.sqrt(areas / np.pi)).round(1)}
    return measurements


def summary_rows(predicted: Labels, view: View, config: ModelConfig) -> list[dict[str, Any]]:
    """Return a row for each section, or speck with objects. Serial sections repeat objects, so no total."""
    tissue = find_tissue(view.slide, True)
    sections = find_sections(tissue)
    boxes = first_choices(predicted.boxes)
    centres = boxes.centres
    section_of = pixel_at_centres(sections, centres / tissue.scale)
    listed = np.union1d(section_of, without_specks(sections, tissue, view.slide.mpp))
    rows = []
    for number, section in enumerate(listed if len(listed) else [1], 1):
        inside = section_of == section
        counts = np.bincount(boxes.classes[inside], minlength=len(config.classes)).tolist()
        total = sum(counts)
        points = (
            centres[inside]
            if total
            else np.argwhere((sections == section) & tissue.pixels)[:, ::-1] * tissue.scale
        )
        x, y = points.mean(axis=0).round().astype(int).tolist() if len(points) else (None, None)
        row: dict[str, Any] = {"section": number, "centre x": x, "centre y": y, "objects": total}
        for name, count in zip(config.classes, counts, strict=True):
            row |= {f"{name} count": count, f"{name} share": round(count / total, 4) if total else None}
        named = [(n, c) for n, c in zip(config.classes, counts, strict=True) if n in config.rare_classes or c]
        row["in words"] = "; ".join(f"{count} of {total} objects: {name}" for name, count in named)
        rows.append(row)
    return rows


def write_files(predicted: Labels, view: View, config: ModelConfig, stem: Path) -> None:
    tissue = find_tissue(view.slide, config.tissue)  # For `measure`, which then need not read the slide.
    write_mask(stem.with_name(stem.name + TISSUE), tissue, view.slide.at(tissue.scale * view.slide.mpp))
    if sheet := gallery(view.slide, predicted, config):
        sheet.save(stem.with_name(stem.name + GALLERY), "JPEG", quality=90)
