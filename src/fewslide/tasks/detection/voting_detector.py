"""A detector of large objects: a small head on a frozen encoder, in which every cell of an object votes."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.features import PatchFeatures
from fewslide.tasks.detection.detector import Cells, Detector, Objects, cell_centres

SUBCELLS = 2
"""Each patch of the encoder is split into this many cells along each side."""
WIDTH = 96
DILATIONS = (1, 2, 4)
DROPOUT = 0.3
LEAST_VOTE = 0.05
"""The objectness below which a cell does not vote."""
AGREEING_IOU = 0.4


class VotingHead(nn.Module):
    mean: Tensor
    deviation: Tensor
    usual_size: Tensor
    """The median width of the annotated objects, in working pixels."""

    def __init__(self, features: int, classes: int, rays: int) -> None:
        super().__init__()
        self._classes = classes
        self.register_buffer("mean", torch.zeros(features, 1, 1))
        self.register_buffer("deviation", torch.ones(features, 1, 1))
        self.register_buffer("usual_size", torch.tensor(56.0))
        self.dropout, self.narrow = nn.Dropout2d(DROPOUT), nn.Conv2d(features, WIDTH, 1)
        self.context = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=d, dilation=d) for d in DILATIONS)
        self.out = nn.Conv2d(WIDTH, (5 + classes + rays) * SUBCELLS**2, 1)
        nn.init.normal_(self.out.weight, std=0.01)
        bias = torch.tensor([-3.0] + [0.0] * (4 + classes + rays))
        self.out.bias = nn.Parameter(bias.repeat_interleave(SUBCELLS**2))

    def forward(self, features: Tensor, size: tuple[int, int]) -> Cells:
        """`features` are (B, D, h, w), of images whose width and height are `size`."""
        hidden = functional.gelu(self.narrow(self.dropout((features - self.mean) / self.deviation)))
        for layer in self.context:
            hidden = hidden + functional.gelu(layer(hidden))
        with torch.autocast(hidden.device.type, enabled=False):  # bf16 is too coarse for box edges.
            maps = functional.pixel_shuffle(self.out(hidden.float()), SUBCELLS)
            return Cells.decoded(maps, _stride(maps.shape[2:], size), self.usual_size, self._classes)

    def objects(self, features: Tensor, size: tuple[int, int]) -> Objects:
        """Return the objects of one image, from its (D, h, w) features."""
        cells = self(features[None], size)
        stride, objectness = _stride(cells.boxes.shape[1:3], size), cells.objectness_logits[0].sigmoid()
        voting = objectness > LEAST_VOTE
        votes = Objects(
            cells.boxes[0][voting],
            objectness[voting],
            cells.class_logits[0][voting].softmax(1),
            cells.radii[0][voting],
        )
        return _elected(votes, cell_centres(cells.boxes, stride)[voting], math.prod(stride))


class VotingDetector(Detector):
    def __init__(self, features: PatchFeatures, classes: int, rays: int) -> None:
        super().__init__()
        self.features, self.head = features, VotingHead(features.width, classes, rays)
        self.joined = nn.Identity()  # Grad-CAM reads the features of all tiles here.

    @property
    def backbone(self) -> nn.Module:
        return self.joined

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self._encoded(images, exact=True)  # An exported graph is in fp32.
        return self.head(features, (images.shape[3], images.shape[2])).peaks()[:3]

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        found = (self.head.objects(own, (images.shape[3], images.shape[2])) for own in self._encoded(images))
        return [Objects(*(column[own.objectness >= least] for column in own)) for own in found]

    def _encoded(self, images: Tensor, *, exact: bool = False) -> Tensor:
        return self.joined(torch.stack([self.features(image, exact=exact) for image in images]))


def _stride(grid: tuple[int, ...], size: tuple[int, int]) -> tuple[float, float]:
    return size[0] / grid[1], size[1] / grid[0]


def _elected(votes: Objects, places: Tensor, cell_area: float) -> Objects:
    """Average the votes that agree into one object each.

    An object's objectness joins that of its surest cell with the share of its area that voted for it.
    """
    arrays = (column.detach().cpu().numpy() for column in (votes.boxes, votes.objectness, places))
    leaders, owners = (torch.from_numpy(indices).to(places.device) for indices in _groups(*arrays))
    votes_for, counted = owners[owners >= 0], Objects(*(column[owners >= 0] for column in votes))

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(len(leaders), values.shape[1]).index_add(0, votes_for, values)

    weights = counted.objectness[:, None].square()
    boxes, probabilities, radii = (
        total(column * weights) / total(weights)
        for column in (counted.boxes, counted.probabilities, counted.radii)
    )
    # A cell's target falls from 1 at the centre to 0 at the edge of the ellipse, with a mean of a half.
    unanimous = ((boxes[:, 2:] - boxes[:, :2]).prod(1) * math.pi / 8 / cell_area).clamp(min=1)
    support = (total(counted.objectness[:, None])[:, 0] / unanimous).clamp(max=1)
    return Objects(boxes, (votes.objectness[leaders] * support).sqrt(), probabilities, radii)


def _groups(boxes: np.ndarray, objectness: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the surest vote of each group, and each vote's group or -1.

    The cells inside a group's ellipse are spent even if they disagree, so one object gives one detection.
    """
    owners, is_free, leaders = np.full(len(boxes), -1), np.ones(len(boxes), bool), list[int]()
    tree, sizes = KDTree(places), boxes[:, 2:] - boxes[:, :2]
    for leader in np.argsort(-objectness, kind="stable").tolist():
        if not is_free[leader]:
            continue
        near = np.array(tree.query_ball_point(places[leader], sizes[leader].max()))
        near = near[is_free[near]]
        shared = np.minimum(boxes[near, 2:], boxes[leader, 2:]) - np.maximum(
            boxes[near, :2], boxes[leader, :2]
        )
        overlap = shared.clip(0).prod(axis=1)
        agreeing = near[overlap >= AGREEING_IOU * (sizes[near].prod(axis=1) + sizes[leader].prod() - overlap)]
        box = np.average(boxes[agreeing], axis=0, weights=objectness[agreeing] ** 2)
        inside = np.square((2 * places[near] - box[:2] - box[2:]) / (box[2:] - box[:2])).sum(axis=1) < 1
        owners[agreeing], is_free[agreeing], is_free[near[inside]] = len(leaders), False, False
        leaders.append(leader)
    return np.array(leaders, np.int64), owners
