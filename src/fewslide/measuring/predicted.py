"""The folders that `predict` wrote, as sources to measure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.convert import ShapeRaster
from fewslide.errors import InputError, located
from fewslide.files import absolute
from fewslide.measuring.corrected import Corrected
from fewslide.measuring.features import read_objects, read_unreadable
from fewslide.measuring.layers import Gap, Layer
from fewslide.measuring.pyramid import PyramidMask
from fewslide.outputs.found_predictions import FoundPrediction, find_predictions
from fewslide.slides.rasters import Filled, Raster, Without
from fewslide.slides.tissue import find_tissue
from fewslide.study.sorting import CONFIDENCE, GALLERY, GEOJSON, MASK, OVERLAY, TISSUE
from fewslide.study.table import Row

_PICTURES = {OVERLAY: "overlay", GALLERY: "rare objects", CONFIDENCE: "confidence"}


class Predictions:
    """One model's results for a study's slides."""

    def __init__(self, folder: Path, rows: Sequence[Row], aliases: Mapping[str, str]) -> None:
        self.found, self._aliases = find_predictions(folder, rows), aliases
        summary = next((found.rows[0] for found in self.found.values() if found.rows), None)
        if summary is None:
            row, found = next(iter(self.found.items()))
            raise InputError(f"{folder} has no usable result for any slide. {row.name}: {found.reason}")
        self.name, self.has_objects = Path(absolute(folder)).name, "objects" in summary
        self.maker = summary["model"] + (f" at {summary['threshold']}" if "threshold" in summary else "")
        self.classes = _counted_classes(summary) if self.has_objects else list(_class_areas(summary))
        self.other_names: list[str] = []
        """The classes of other models and of regions, which a file from QuPath may hold too."""

    def absorb(self, batch: Predictions) -> None:
        """Take the slides that only another folder of the same model has."""
        for row, found in batch.found.items():
            own = self.found[row]
            if found.rows and own.rows and found.is_corrected:
                if own.is_corrected and not own.files[GEOJSON].samefile(found.files[GEOJSON]):
                    raise InputError(f"{row.name} was corrected in two folders. Give only one of them.")
                self.found[row] = found
            elif not own.rows and found.status != "missing":
                self.found[row] = found

    def layer(self, row: Row) -> Layer:
        found = self.found[row]
        if not found.rows:
            raise (InputError if found.status == "outdated" else Gap)(found.reason)
        summary, path = found.rows[0], found.files[GEOJSON]
        notes = [summary["note"]] if summary.get("note") else []
        flags = [flag for flag in (summary.get("flags") or "").split("; ") if flag]
        objects = class_mm2 = corrected = None
        if found.is_corrected:
            conventions = Conventions(self.classes, self._aliases, origin="bounds")
            with located(path):
                corrected = Corrected.read(path, row.slide, conventions, Conventions(self.other_names))
                objects = corrected.objects() if self.has_objects else None
            left_out = corrected.left_out
            notes.append(f"{path.name} was edited, and is measured as it stands.")
            notes += [f"{corrected.unnamed} of its shapes have no class."] * bool(corrected.unnamed)
        else:
            left_out = read_unreadable(path) if found.status == "partial" else []
            objects = read_objects(path, self.classes) if self.has_objects else None
            class_mm2 = None if self.has_objects else np.array(list(_class_areas(summary).values()))
        if found.status == "partial":
            notes.append(f"{summary['unreadable mm2']:.3g} mm² could not be read, and are left out.")
        tissue, scale = self._tissue(row, found)
        return Layer(
            corrected.classes() if corrected and not self.has_objects else tissue,
            scale,
            objects,
            _all_but(left_out, row),
            class_mm2,
            flags=flags,
            notes=notes,
            pictures={name: found.files[end] for end, name in _PICTURES.items() if end in found.files},
        )

    def _tissue(self, row: Row, found: FoundPrediction) -> tuple[Raster, float]:
        if path := found.files.get(TISSUE if self.has_objects else MASK):
            mask = PyramidMask(path, row.slide)
            return mask, mask.scale
        if not self.has_objects:
            raise InputError(f"its mask is no longer beside {found.files[GEOJSON]}. Predict it again.")
        tissue = find_tissue(row.slide, True)
        return tissue, tissue.scale


def read_predictions(
    folders: Sequence[Path], rows: Sequence[Row], aliases: Mapping[str, str]
) -> list[Predictions]:
    """Return a source for each model. Folders of one model are batches of it."""
    sources: dict[str, Predictions] = {}
    for folder in folders:
        source = Predictions(folder, rows, aliases)
        if (first := sources.setdefault(source.maker, source)) is not source:
            first.absorb(source)
    return list(sources.values())


def _all_but(polygons: list[shapely.Geometry], row: Row) -> Raster | None:
    removed = ShapeRaster(polygons, [0] * len(polygons))
    return Without(Filled((0, 0, *row.slide.size)), removed) if polygons else None


def _counted_classes(summary: Mapping[str, Any]) -> list[str]:
    names = [column.removesuffix(" count") for column in summary if column.endswith(" count")]
    return [name for name in names if f"{name} share" in summary]


def _class_areas(summary: Mapping[str, Any]) -> dict[str, float]:
    return {
        column.removesuffix(" (class)").removesuffix(" mm2"): value
        for column, value in summary.items()
        if column.endswith((" mm2", " mm2 (class)")) and column not in ("tissue mm2", "unreadable mm2")
    }
