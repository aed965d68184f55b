"""A detector's prediction as rows and shapes, for Python users."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewslide.models.bundle import ModelConfig
from fewslide.slides.rasters import Raster
from fewslide.slides.slide import Slide
from fewslide.tasks.base import Predict
from fewslide.tasks.detection.matching import first_choices
from fewslide.tasks.detection.outputs import measurements_of, summary_rows
from fewslide.tasks.detection.stitching import stitcher


@dataclass(frozen=True, eq=False)
class Detections:
    objects: list[dict[str, Any]] = field(repr=False)
    """A row for each object, the most confident first: its class, measurements, and box in given pixels."""
    outlines: np.ndarray = field(repr=False)
    """A shapely polygon for each object: its outline if the model draws any, or else its box."""
    class_names: list[str]
    table: list[dict[str, Any]]
    """The counts of each piece of tissue and the flags, as in summary.csv."""
    notes: list[str]


def result(
    predict: Predict, slide: Slide, tissue: Raster, config: ModelConfig, notes: list[str]
) -> Detections:
    predicted, flags = predict(stitcher(config, slide, tissue))
    boxes = first_choices(predicted.boxes)
    outlines = boxes.polygons
    columns = {
        "class": np.array(config.classes, object)[boxes.classes],
        **measurements_of(boxes.scores, outlines, slide.mpp, config),
        **dict(zip(("x0", "y0", "x1", "y1"), boxes.xyxy.T, strict=True)),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    objects = [dict(zip(columns, row, strict=True)) for row in rows]
    table = [row | flags for row in summary_rows(predicted, slide.at(config.mpp), config)]
    return Detections(objects, outlines, list(config.classes), table, notes)
