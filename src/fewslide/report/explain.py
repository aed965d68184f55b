"""explain.html: places on slides, each with what the models saw and found there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import matplotlib
import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.evidence.saliency import grad_cam
from fewslide.models.bundle import SIDE_MULTIPLE, Model, ModelConfig
from fewslide.models.device import Device
from fewslide.report.html import Page
from fewslide.report.pictures import confident, painted
from fewslide.slides.grid import Window
from fewslide.slides.slide import View
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Place
from fewslide.tasks.windows import centred

SHOWN = 320
MIN_SIDE = 128


@dataclass(frozen=True)
class ShownModel:
    """A model, and its predictions on the slides that are shown."""

    name: str
    model: Model
    predicted: Mapping[Row, Labels]


def explanation_page(
    headline: str,
    places: Sequence[Place],
    truth: Mapping[Row, Labels],
    models: Sequence[ShownModel],
    device: Device,
    notes: Sequence[str],
) -> Page:
    config, items = models[0].model.config, []
    for place in places:
        view, window = _surroundings(place, config)
        side, picture = window.width * view.scale, view.read(window)
        pictures = [_panel(picture, place, view, window, config)]
        if truth:
            pictures.append(_panel(picture, place, view, window, config, truth[place.row]))
        for shown in models:
            own = shown.model.config
            pictures.append(
                _panel(picture, place, view, window, config, confident(shown.predicted[place.row], own))
            )
            heat_map = _heat_map(
                shown.model, place, (window.x * view.scale, window.y * view.scale), side, device
            )
            pictures.append(_panel(heat_map, place, view, window, config))
        items.append(
            described(place, config)
            | {"pictures": pictures, "caption": TASKS[config.task].explanations.caption(place)}
        )
    names = [shown.name for shown in models]
    return Page.of(
        "explain.html",
        headline,
        {},
        {},
        items=items,
        names=names,
        config=config,
        has_truth=bool(truth),
        notes=notes,
    )


def described(place: Place, config: ModelConfig) -> dict[str, Any]:
    true, found = (None if index is None else config.classes[index] for index in (place.true, place.found))
    x, y = (round((place.bounds[axis] + place.bounds[axis + 2]) / 2) for axis in (0, 1))
    return {"slide": place.row.name, "x": x, "y": y, "true": true, "found": found} | {
        "explained": config.classes[place.explained],
        "weight": round(place.weight, 4),
    }


def _surroundings(place: Place, config: ModelConfig) -> tuple[View, Window]:
    view = place.row.slide.at(config.mpp)
    box = np.divide(place.bounds, view.scale)
    side = (box[2:] - box[:2]).max()
    return view, centred(
        box.tolist(), round(max(TASKS[config.task].explanations.CONTEXT * side, MIN_SIDE)), view
    )


def _heat_map(
    model: Model, place: Place, corner: tuple[float, float], side: float, device: Device
) -> np.ndarray:
    """Return the square at level-0 `corner` in grey, under its Grad-CAM. The model sees a margin too."""
    view = place.row.slide.at(model.config.mpp * model.config.scales[0])
    shown = Window(*(round(value / view.scale) for value in (*corner, side, side)))
    seen = centred(shown.level0(1), SIDE_MULTIPLE * math.ceil(shown.width / SIDE_MULTIPLE + 4), view)
    picture = view.read(seen)
    box = np.divide(place.bounds, view.scale) - [seen.x, seen.y] * 2
    heat = grad_cam(model, picture, place.explained, box.clip(0).tolist(), device)
    grey, colours = picture.mean(axis=2, keepdims=True), matplotlib.colormaps["viridis"](heat)[..., :3] * 255
    return cv2.getRectSubPix(
        (0.4 * grey + 0.6 * colours).astype(np.uint8),
        (shown.width, shown.height),
        (shown.x - seen.x + (shown.width - 1) / 2, shown.y - seen.y + (shown.height - 1) / 2),
    )


def _panel(
    picture: np.ndarray,
    place: Place,
    view: View,
    window: Window,
    config: ModelConfig,
    labels: Labels | None = None,
) -> np.ndarray:
    """Return the picture enlarged, with the labels drawn or else with the object framed."""
    zoom = SHOWN / window.width
    picture = cv2.resize(
        picture, (SHOWN, SHOWN), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    )
    larger = Window(round(window.x * zoom), round(window.y * zoom), SHOWN, SHOWN)
    if labels:
        return painted(picture, view.scale / zoom, larger, labels, config)
    corners = (np.divide(place.bounds, view.scale / zoom) - [larger.x, larger.y] * 2).round().astype(int)
    TASKS[config.task].explanations.frame(picture, corners)
    return picture
