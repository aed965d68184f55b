"""explain.html: places on slides, each with what the models saw and found there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import matplotlib
import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.evidence.crops import centred
from fewslide.evidence.mistakes import Place
from fewslide.evidence.saliency import grad_cam
from fewslide.models.bundle import Card, Model
from fewslide.models.device import Device
from fewslide.models.networks import SIDE_MULTIPLE
from fewslide.report.html import Page
from fewslide.report.pictures import confident, painted
from fewslide.slides.grid import Window
from fewslide.slides.slide import View
from fewslide.study.table import Row

SHOWN = 320
MIN_SIDE = 128


@dataclass(frozen=True)
class Witness:
    """A model, and its predictions on the slides that are shown."""

    name: str
    model: Model
    predicted: Mapping[Row, Labels]


def explanation_page(
    headline: str,
    places: Sequence[Place],
    truth: Mapping[Row, Labels],
    witnesses: Sequence[Witness],
    device: Device,
    notes: Sequence[str],
) -> Page:
    card, items = witnesses[0].model.card, []
    for place in places:
        view, window = _surroundings(place, card)
        side, picture = window.width * view.scale, view.read(window)
        pictures = [_shown(picture, place, view, window, card)]
        if truth:
            pictures.append(_shown(picture, place, view, window, card, truth[place.row]))
        for witness in witnesses:
            own = witness.model.card
            pictures.append(
                _shown(picture, place, view, window, card, confident(witness.predicted[place.row], own))
            )
            heated = _heated(
                witness.model, place, (window.x * view.scale, window.y * view.scale), side, device
            )
            pictures.append(_shown(heated, place, view, window, card))
        items.append(described(place, card) | {"pictures": pictures})
    names = [witness.name for witness in witnesses]
    return Page.of(
        "explain.html",
        headline,
        {},
        {},
        items=items,
        names=names,
        card=card,
        has_truth=bool(truth),
        notes=notes,
    )


def described(place: Place, card: Card) -> dict[str, Any]:
    true, found = (None if index is None else card.classes[index] for index in (place.true, place.found))
    x, y = (round((place.bounds[axis] + place.bounds[axis + 2]) / 2) for axis in (0, 1))
    return {"slide": place.row.name, "x": x, "y": y, "true": true, "found": found} | {
        "explained": card.classes[place.explained],
        "weight": round(place.weight, 4),
    }


def _surroundings(place: Place, card: Card) -> tuple[View, Window]:
    view = place.row.slide.at(card.mpp)
    box = np.divide(place.bounds, view.scale)
    side = (box[2:] - box[:2]).max()
    return view, centred(
        box.tolist(), round(max(2.5 * side, MIN_SIDE) if card.task == "detect" else side), view
    )


def _heated(
    model: Model, place: Place, corner: tuple[float, float], side: float, device: Device
) -> np.ndarray:
    """The square of level-0 `corner` and `side` in grey, under the Grad-CAM. The model sees a margin too."""
    view = place.row.slide.at(model.card.mpp * model.card.scales[0])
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


def _shown(
    picture: np.ndarray, place: Place, view: View, window: Window, card: Card, labels: Labels | None = None
) -> np.ndarray:
    """Enlarged, with the labels or else with the object in question framed."""
    zoom = SHOWN / window.width
    picture = cv2.resize(
        picture, (SHOWN, SHOWN), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    )
    larger = Window(round(window.x * zoom), round(window.y * zoom), SHOWN, SHOWN)
    if labels:
        return painted(picture, view.scale / zoom, larger, labels, card)
    if card.task == "detect":
        corners = (np.divide(place.bounds, view.scale / zoom) - [larger.x, larger.y] * 2).round().astype(int)
        for colour, width in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            cv2.rectangle(picture, (corners[:2] - 3).tolist(), (corners[2:] + 3).tolist(), colour, width)
    return picture
