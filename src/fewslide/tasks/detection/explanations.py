"""Choosing and marking the objects that `explain` shows."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor

from fewslide.annotations.labels import Labels
from fewslide.errors import InputError
from fewslide.models.bundle import ModelConfig
from fewslide.study.table import Row
from fewslide.tasks.base import Place
from fewslide.tasks.detection.matching import first_choices, match_boxes, overlapping
from fewslide.tasks.samples import Sample

CONTEXT = 2.5
OF_A_KIND = 4
"""The most places kept from one slide for each pair of true and predicted class."""


def notable_places(sample: Sample, predicted: Labels, config: ModelConfig) -> Iterator[Place]:
    """Yield the most confident detections of each kind, and the misses that the model was furthest from."""
    row, truth, every = sample.row, sample.labels.boxes, first_choices(predicted.boxes)
    found = every[every.scores >= config.confidence]
    taken = match_boxes(found, truth, same_class=False)
    nearly = np.zeros(len(truth))
    near, owner, _ = overlapping(every, truth)
    np.maximum.at(nearly, owner, every.scores[near])
    places = [
        Place(row, tuple(box), None if index < 0 else int(truth.classes[index]), kind, score)
        for box, kind, score, index in zip(
            found.xyxy.tolist(), found.classes.tolist(), found.scores.tolist(), taken, strict=True
        )
    ]
    places += [
        Place(
            row, tuple(truth.xyxy[index].tolist()), int(truth.classes[index]), None, 1 - float(nearly[index])
        )
        for index in sorted(set(range(len(truth))) - set(taken.tolist()), key=nearly.__getitem__)
    ]
    kinds = {(place.true, place.found) for place in places}
    for kind in sorted(kinds, key=str):
        yield from [place for place in places if (place.true, place.found) == kind][:OF_A_KIND]


def place_at(
    row: Row, point: tuple[float, float], predicted: Labels, config: ModelConfig, only: int | None
) -> Place:
    """Return the most confident object near a level-0 point."""
    boxes = first_choices(predicted.boxes)
    gaps = np.linalg.norm(boxes.centres - point, axis=1)
    near = np.flatnonzero(gaps <= boxes.sizes.max(axis=1, initial=0))
    if not len(near):
        raise InputError(f"The model finds no object at {point[0]:g}, {point[1]:g}, however faint.")
    index = near[0]  # The most confident.
    found = int(boxes.classes[index]) if only is None else only
    return Place(row, tuple(boxes.xyxy[index].tolist()), None, found, float(boxes.scores[index]))


def saliency_target(output: Tensor, class_index: int, box: Sequence[float]) -> Tensor | None:
    """Return the log of the class's highest confidence among the detections centred in the box."""
    centres, corners = (output[:, :2] + output[:, 2:4]) / 2, output.new_tensor(box)
    inside = ((centres >= corners[:2]) & (centres <= corners[2:])).all(1)
    scores = output[inside & (output[:, 5] == class_index), 4]
    return scores.max().log() if len(scores) else None


def caption(place: Place) -> str:
    return "" if place.found is None else f", at a confidence of {place.weight:.2f}"


def frame(picture: np.ndarray, corners: np.ndarray) -> None:
    for colour, width in (((0, 0, 0), 3), ((255, 255, 255), 1)):
        cv2.rectangle(picture, (corners[:2] - 3).tolist(), (corners[2:] + 3).tolist(), colour, width)
