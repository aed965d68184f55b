"""The files beside the two main tables: the objects, and the hot spots for QuPath."""

import csv
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import shapely

from fewslide.annotations.geojson_writer import predicted_feature
from fewslide.files import safe_cell
from fewslide.measuring.cohort import SlideResult
from fewslide.measuring.hot_spots import HOT_SPOT
from fewslide.measuring.slide import Measured, Question

_NAMES = ("case", "site", "slide", "class")
_NUMBERS = {"x": 1, "y": 1, "width um": 2, "height um": 2, "diameter um": 2, "area um2": 1, "confidence": 4}
"""With the decimals of each."""
_BATCH = 50_000


class ObjectTable:
    """Writes objects.csv a slide at a time."""

    def __init__(self, file: TextIO, question: Question) -> None:
        self._writer, self._classes = csv.writer(file), question.classes
        self._writer.writerow([*_NAMES, "section", *_NUMBERS])

    def add(self, slide: SlideResult) -> None:
        assert slide.measured
        mpp, names = slide.measured.mpp, (slide.row.case, slide.row.site, slide.name)
        for position, objects in slide.measured.objects.items():
            classes = np.array([safe_cell(each.name) for each in self._classes[position]], object)
            for start in range(0, len(objects), _BATCH):
                chosen = np.arange(start, min(start + _BATCH, len(objects)))
                part, sections = objects[chosen], slide.measured.section_of[position][chosen]
                sizes = *(part.sizes.T * mpp), part.diameters * mpp, part.areas * mpp**2
                numbers = map(
                    _cells, (*part.centres.T, *sizes, part.confidences), _NUMBERS.values(), strict=True
                )
                fixed = (repeat(safe_cell(name)) for name in names)
                self._writer.writerows(
                    zip(*fixed, classes[part.classes], sections.tolist(), *numbers, strict=False)
                )


def _cells(numbers: np.ndarray, digits: int) -> list[float | None]:
    cells = numbers.round(digits).astype(object)
    cells[np.isnan(numbers)] = None
    return cells.tolist()


def read_object_table(path: Path) -> list[dict[str, Any]]:
    """Read objects.csv back, with the names as they were and the numbers as numbers."""

    def value(column: str, text: str) -> Any:
        if column in _NAMES:
            return text[1:] if safe_cell(text[1:]) == text and text else text
        return (float if column in _NUMBERS else int)(text) if text else None

    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{column: value(column, text) for column, text in row.items()} for row in csv.DictReader(file)]


def hot_spot_features(measured: Measured, question: Question) -> Iterator[str]:
    for named, spot in measured.hot_spots.items():
        is_counted = question.sources[named.source or 0].has_objects
        numbers = {
            f"{named.name} {'count' if is_counted else 'mm2'}": round(spot.amount, 6),
            f"{named.name} {'per mm2' if is_counted else 'area share'}": round(spot.value, 4),
            "tissue mm2": round(spot.mm2, 6),
        }
        name = f"{HOT_SPOT}: {named.name}"
        yield predicted_feature(shapely.box(*spot.bounds), name, (0, 0, 0), "annotation", numbers)
