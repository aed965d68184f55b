"""The tiles, the targets and the loss that train the light detector."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.settings import Settings
from fewslide.tasks.base import Sizes
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.matching import objects_of
from fewslide.tasks.detection.objects import Cells
from fewslide.tasks.samples import Sample, Tile, rare

STRIDE = LightDetector.STRIDE
SPREAD = 0.16
"""The standard deviation of an object's peak, as a share of its size."""
BOX_WEIGHT = 2.0
LARGE_PX = 128
"""Larger boxes also get a loss on their log size: boxes start at 32 px, where IoU has almost no gradient."""
SECONDS_PER_MEGAPIXEL = 0.76
OUTLINED_SHARE = 1 / 3
"""A model draws outlines if this share of the annotated objects have them."""
LIKELY = 0.3
"""The sum of soft labels' scores from which a tile counts as holding an object."""


def object_sizes(samples: Sequence[Sample], mpp: float) -> np.ndarray:
    """Return the longer side of each object's box, in pixels at `mpp`."""
    return np.concatenate([s.labels.boxes.sizes.max(axis=1) * s.row.slide.mpp / mpp for s in samples])


def sizes(samples: Sequence[Sample], settings: Settings) -> Sizes:
    mpp = settings.mpp
    large, largest = np.percentile(object_sizes(samples, mpp), [98, 99.9])
    if largest > 1024:
        raise InputError(
            f"The largest objects are {largest:.0f} px wide at {mpp:g} µm/px, above the limit of 1024. "
            f"Set mpp to about {mpp * largest / 300:.2g}."
        )
    overlap = max(32 * math.ceil(1.3 * largest / 32), 64)
    tile = max(32 * math.ceil(1.5 * large / 32), 128)
    # An encoder's last stage takes half the time of a step, and small objects do not need its reach.
    max_stride = 16 if large <= 128 else 32
    outlined = np.concatenate([~np.isnan(sample.labels.boxes.radii_or_nan[:, 0]) for sample in samples])
    return Sizes(
        tile,
        max(1024, 3 * overlap),
        overlap,
        min_steps=600,
        max_stride=max_stride,
        is_multiscale=True,
        outlines=bool(outlined.mean() >= OUTLINED_SHARE),
    )


def draw_weights(counts: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int) -> np.ndarray:
    objects, labelled = counts[:, :-1], counts[:, -1]
    # A teacher that finds nothing in a tile may simply have failed there.
    empty = 0 if pseudo else labelled / 2
    repeats = np.where(objects @ rare(totals) >= LIKELY, oversample, 1)
    return np.where(objects.sum(axis=1) >= LIKELY, np.sqrt(labelled) * repeats, empty)


def loss(output: Cells, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor:
    """Return a focal loss on each object's centre peak, plus box and class losses near the peak.

    Unlabelled cells have no loss. Each object counts once for box and class, whatever its size. A box with
    a score below 1, from a teacher, has a peak that high and counts that much.
    """
    _, boxes, logits, radii = output
    targets = zip(*(_targets(tile, len(class_weights)) for tile in tiles), strict=True)
    peak, peak_weight, share, true_boxes, classes, owners, known = (
        torch.from_numpy(np.stack(t)).to(boxes.device) for t in targets
    )
    centre = output.objectness_among(known | (peak > 0)[..., None])
    miss = functional.binary_cross_entropy_with_logits(centre, peak, reduction="none")
    centre_loss = (miss * (centre.sigmoid() - peak).square() * peak_weight).sum()
    near = share > 0
    box_loss = _box_loss(boxes[near], true_boxes[near])
    if radii.shape[-1]:
        true_radii = torch.from_numpy(np.concatenate([tile.boxes.radii_or_nan for tile in tiles]))
        starts = owners.new_tensor(np.cumsum([0] + [len(tile.boxes) for tile in tiles[:-1]]))
        box_loss = box_loss + outline_loss(
            radii[near], true_radii.to(radii)[(owners + starts[:, None, None])[near]]
        )
    class_loss = functional.cross_entropy(logits[near], classes[near], class_weights, reduction="none")
    object_loss = ((BOX_WEIGHT * box_loss + class_loss) * share[near]).sum()
    return 4 * centre_loss / (peak * peak_weight).sum().clamp(min=8) + object_loss / share.sum().clamp(min=2)


def outline_loss(found: Tensor, true: Tensor) -> Tensor:
    """Return each object's mean error in its (N, RAYS) radii, or 0 where it has no true outline."""
    return ((found - true.nan_to_num()).abs() * ~true.isnan()).mean(-1)


def known_classes(tile: Tile, values: np.ndarray, classes: int) -> np.ndarray:
    """Return (..., C): the classes whose absence is known where the tile's area has these `values`."""
    if tile.complete_classes is None:
        return np.ones((*values.shape, classes), bool)
    return tile.complete_classes[values]


def _box_loss(found: Tensor, true: Tensor) -> Tensor:
    loss = generalized_box_iou_loss(found, true)
    true_sizes = true[:, 2:] - true[:, :2]
    large = true_sizes.amax(1) > LARGE_PX
    if not large.any():
        return loss
    return loss + large * ((found[:, 2:] - found[:, :2]) / true_sizes).log().abs().sum(1)


def _targets(tile: Tile, class_count: int) -> tuple[np.ndarray, ...]:
    """Return for each cell the peak's height and weight, its share of its object, and that box and class."""
    values = tile.area[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    labelled, rows = values != UNLABELLED, np.zeros(values.shape, np.int64)
    peak, share = np.zeros((2, *labelled.shape), np.float32)
    weight = labelled.astype(np.float32)
    boxes, classes = (np.zeros((*labelled.shape, depth), np.float32) for depth in (4, class_count))
    first, owners = objects_of(tile.boxes)
    objects, scores = tile.boxes[first], np.zeros((len(first), class_count))
    np.add.at(scores, (owners, tile.boxes.classes), tile.boxes.scores)
    shares, heights = scores / scores.sum(axis=1, keepdims=True), np.minimum(scores.sum(axis=1), 1)

    centres, sigmas = objects.centres / STRIDE - 0.5, np.maximum(objects.sizes * SPREAD / STRIDE, 0.6)
    starts = np.maximum(np.ceil(centres - 3 * sigmas), 0).astype(int)
    stops = np.minimum(np.floor(centres + 3 * sigmas) + 1, labelled.shape[::-1]).astype(int)
    for index, (centre, sigma, start, stop) in enumerate(zip(centres, sigmas, starts, stops, strict=True)):
        across, down = (
            np.exp(-0.5 * ((np.arange(start[k], stop[k]) - centre[k]) / sigma[k]) ** 2) for k in (0, 1)
        )
        bump = np.outer(down / down.max(), across / across.max())
        place = slice(start[1], stop[1]), slice(start[0], stop[0])
        owned = bump * heights[index] > peak[place]
        mass = bump.sum()
        peak[place][owned] = bump[owned] * heights[index]
        # A large object spans many cells, and would drown out the small ones at full weight.
        weight[place][owned] *= min((4 / mass) ** 0.5, 1)
        share[place][owned] = np.where(bump > 0.05, bump * heights[index] / mass, 0)[owned]
        boxes[place][owned], classes[place][owned] = objects.xyxy[index], shares[index]
        rows[place][owned] = first[index]
    return (
        peak,
        weight,
        share,
        boxes,
        classes * tile.teaches_classes,
        rows,
        known_classes(tile, values, class_count),
    )
