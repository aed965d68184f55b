"""Sorting a file's shapes by what they mean to a study."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE, Conventions, plain
from fewslide.annotations.predictions import drop_unreviewed
from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError, did_you_mean
from fewslide.slides.slide import Slide

_OUTSIDE = "lie outside the slide"
_SHOWN = 20


@dataclass
class Annotation:
    geometries: np.ndarray
    values: np.ndarray
    """The index of each geometry's class, or UNLABELLED where it marks an area to ignore."""
    regions: np.ndarray
    complete: bool
    skipped: Counter[str] = field(default_factory=Counter)
    """How many shapes were not used, by the reason."""


def sort_shapes(drawing: Drawing, slide: Slide, conventions: Conventions, corrected: bool) -> Annotation:
    drop_unreviewed(drawing, conventions, corrected)
    skipped, unknown = +drawing.skipped, Counter[str]()
    geometries, values, regions = drawing.geometries, dict[int, int](), list[int]()
    on_slide = shapely.intersects(shapely.box(0, 0, *slide.size), shapely.envelope(geometries))
    empty = shapely.is_empty(geometries)
    for index, shape in enumerate(drawing.shapes):
        if not shape.drawn and not corrected:
            skipped["are QuPath detections, not annotations"] += 1
        elif empty[index]:
            skipped["are empty"] += 1
        elif not plain(shape.name or "") and not conventions.knows(""):
            skipped["have no class"] += 1
        elif not on_slide[index]:
            skipped[_OUTSIDE] += 1
        elif conventions.is_region(shape.name):
            regions.append(index)
        elif (value := conventions.value(shape.name)) is not None:
            values[index] = value
        else:
            unknown[str(shape.name)] += 1
    if unknown:
        listed = ", ".join(f"{name!r} ({count})" for name, count in unknown.most_common(_SHOWN))
        raise InputError(
            f"it has shapes of classes that the study lacks: {listed}."
            f"{did_you_mean(next(iter(unknown)), conventions.classes)} "
            f'Add each to classes, or map it under [aliases] to a class or to "{IGNORE}".'
        )
    used = len(values) + len(regions)
    if skipped[_OUTSIDE] > used / 4:
        raise InputError(
            f"{skipped[_OUTSIDE]} of its shapes lie outside {slide.path.name} "
            f"({slide.size[0]} x {slide.size[1]} px). Check that the files belong together."
        )
    if skipped and not used:
        reasons = "; ".join(f"{count} {reason}" for reason, count in skipped.items())
        raise InputError(
            f"none of its shapes is a classified annotation: {reasons}. Give them classes in the tool that "
            'drew them, or all the same one under [aliases], as in "" = "Tumor".'
        )
    if cut := _mostly_outside(geometries[list(values)], slide):
        drawing.doubts.append(
            f"{cut} shapes lie mostly outside the slide, and were cut at its edge. "
            "Check that they were drawn on this scan, at its full size."
        )
    return Annotation(
        geometries[list(values)],
        np.array(list(values.values()), np.int64),
        geometries[regions],
        drawing.complete and slide.is_flat,
        skipped,
    )


def _mostly_outside(geometries: np.ndarray, slide: Slide) -> int:
    """How many have under half of their box on the slide."""
    corners = shapely.bounds(geometries).reshape(-1, 2, 2)
    whole, inside = (np.ptp(xy, axis=1).prod(axis=1) for xy in (corners, corners.clip(0, slide.size)))
    return int((inside < whole / 2).sum())
