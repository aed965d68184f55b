"""check.html: a study's problems, counts and annotations, in one file that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import shapely

from fewslide.annotations.labels import Labels
from fewslide.models.colours import Colour
from fewslide.report.html import counted, filled, jpeg
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.slide import Slide
from fewslide.slides.thumbnails import thumbnail
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS
from fewslide.tasks.drawing import draw_outline

LARGEST_SIDE = 512
TOTAL_PIXELS = 24_000_000
"""The pixels of all thumbnails together, which keeps the page under 20 MB."""
TISSUE_COLOUR = (40, 40, 40)
REGION_COLOUR = (0, 200, 220)
BACKGROUND_COLOUR = (120, 120, 120)
"""That of a stroke without a class."""


def thumbnail_side(count: int) -> int:
    return min(int((TOTAL_PIXELS / max(count, 1)) ** 0.5), LARGEST_SIDE)


def annotated_thumbnail(
    slide: Slide,
    side: int,
    tissue: Area,
    labels: Labels | None,
    settings: Settings,
    regions: Sequence[shapely.Geometry],
) -> str:
    """Return the slide with its tissue outlined and its labels drawn, as a data URL."""
    task, small = TASKS[settings.task], thumbnail(slide, side)
    draw_outline(small.picture, tissue.read(small.scale, small.window) != UNLABELLED, TISSUE_COLOUR)
    if labels:
        task.pictures.draw_annotations(small.picture, small.scale, labels, task.colours(settings))
        for value in np.unique(labels.strokes.classes).tolist():  # Most are thinner than a pixel here.
            colour = BACKGROUND_COLOUR if value == UNLABELLED else task.colours(settings)[value]
            _draw_rings(
                small.picture, small.scale, labels.strokes.polygons[labels.strokes.classes == value], colour
            )
    _draw_rings(small.picture, small.scale, np.array(regions, dtype=object), REGION_COLOUR)
    return jpeg(small.picture, 70)


def _draw_rings(picture: np.ndarray, scale: float, polygons: np.ndarray, colour: Colour) -> None:
    rings = shapely.get_rings(shapely.get_parts(polygons))
    lines = [(shapely.get_coordinates(ring) / scale).round().astype(np.int32) for ring in rings]
    cv2.polylines(picture, lines, True, colour, 2)


def render_checkup(contents: Mapping[str, Any]) -> str:
    problems = len(contents["problems"])
    ready = f"The study is ready to {'train' if contents['to_train'] else 'predict and measure'}."
    headline = f"{counted(problems, 'problem')} to mend." if problems else ready
    return filled("check.html", headline=headline, **contents)
