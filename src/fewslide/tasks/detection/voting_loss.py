"""The targets and the loss that train the voting detector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from fewslide.annotations.labels import Boxes
from fewslide.slides.rasters import UNLABELLED
from fewslide.tasks.detection.objects import Cells
from fewslide.tasks.detection.training import known_classes, outline_loss
from fewslide.tasks.samples import Tile

OBJECTNESS_WEIGHT, BOX_WEIGHT, OUTLINE_WEIGHT = 2.0, 10.0, 30.0
"""In the loss, where the class has a weight of 1."""
USUAL_MASS = 16
"""An object whose centralities add up to more than this weighs less in each cell, and a smaller one more."""


class Targets(NamedTuple):
    """For each cell of a grid."""

    centrality: np.ndarray
    """From 1 at the centre of an object to 0 at the edge of the ellipse in its box."""
    weight: np.ndarray
    share: np.ndarray
    """The cell's part in its object, so that each object counts once for its box and its class."""
    owner: np.ndarray
    known: np.ndarray


def loss(cells: Cells, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor:
    """Every cell in an object's ellipse learns the whole box, the class, and how central the cell is."""
    side, classes = cells.boxes.shape[1], len(class_weights)
    columns = zip(*(_targets(tile, side, classes) for tile in tiles), strict=True)
    centrality, weight, share, owner, known = (
        torch.from_numpy(np.stack(c)).to(cells.boxes.device) for c in columns
    )
    inside, objects = centrality > 0, Boxes.joined([tile.boxes for tile in tiles])
    starts = owner.new_tensor(np.cumsum([0] + [len(tile.boxes) for tile in tiles[:-1]]))
    true = objects[(owner + starts[:, None, None])[inside].cpu().numpy()]
    true_classes = owner.new_tensor(true.classes)

    weight[inside] *= class_weights[true_classes].sqrt()
    logits = cells.objectness_among(known | inside[..., None])
    miss = functional.binary_cross_entropy_with_logits(logits, centrality, reduction="none")
    focal = miss * (logits.sigmoid() - centrality).abs() * weight
    objectness_loss = focal.sum() / (centrality * weight).sum().clamp(min=8)

    shape_loss = BOX_WEIGHT * generalized_box_iou_loss(cells.boxes[inside], cells.boxes.new_tensor(true.xyxy))
    if cells.radii.shape[-1]:
        shape_loss += OUTLINE_WEIGHT * outline_loss(
            cells.radii[inside], cells.boxes.new_tensor(true.radii_or_nan)
        )
    class_loss = functional.cross_entropy(cells.class_logits[inside], true_classes, reduction="none")
    shares = share[inside] * class_weights[true_classes]
    object_loss = ((shape_loss + class_loss) * shares).sum() / shares.sum().clamp(min=2)
    return OBJECTNESS_WEIGHT * objectness_loss + object_loss


def _targets(tile: Tile, side: int, classes: int) -> Targets:
    stride = len(tile.area) / side
    places = (np.arange(side) + 0.5) * stride
    values = tile.area[np.ix_(places.astype(int), places.astype(int))]
    weight, known = (values != UNLABELLED).astype(np.float32), known_classes(tile, values, classes)
    if not len(tile.boxes):
        return Targets(weight * 0, weight, weight * 0, np.zeros(values.shape, np.int64), known)
    halves = np.maximum(tile.boxes.sizes / 2, 0.75 * stride)  # Even the smallest object has a cell.
    across, down = (
        np.square((places - tile.boxes.centres[:, [k]]) / halves[:, [k]]).astype(np.float32) for k in (0, 1)
    )
    distances = down[:, :, None] + across[:, None, :]
    owner, nearest = distances.argmin(axis=0), down.min(axis=1) + across.min(axis=1)
    # The cell nearest to a small object's centre counts as that centre.
    centrality = ((1 - distances.min(axis=0)) / np.maximum(1 - nearest, 0.1)[owner]).clip(0, 1)
    mass = np.maximum(halves.prod(axis=1) * np.pi / 2 / stride**2, 1).astype(np.float32)[owner]
    weight = np.where(centrality > 0, np.minimum(np.sqrt(USUAL_MASS / mass), 2), weight)
    return Targets(centrality, weight, centrality / mass, owner, known)
