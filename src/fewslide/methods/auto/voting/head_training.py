"""Training the voting detector's head on encoded windows, and applying it to them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fewslide.inference.predictor import SCORING_CONFIDENCE
from fewslide.methods.auto.settings import AUTO_WINDOW
from fewslide.methods.auto.voting.feature_bank import EncodedTile
from fewslide.models.bundle import ModelConfig
from fewslide.models.device import Device
from fewslide.slides.rasters import UNLABELLED
from fewslide.tasks.detection import voting_loss
from fewslide.tasks.detection.matching import Matches, first_choices
from fewslide.tasks.detection.objects import box_rows
from fewslide.tasks.detection.scores import compare_tile
from fewslide.tasks.detection.stitching import boxes_from
from fewslide.tasks.detection.voting_detector import VotingHead
from fewslide.tasks.windows import pixel_at_centres
from fewslide.training.steps import class_weights

BATCH = 4
WEIGHT_DECAY = 0.05
SIZE = AUTO_WINDOW, AUTO_WINDOW
EDGE_SHARE = 0.6
"""The width of a window's edge, as a share of the objects' usual size."""
SURE_ODDS, DOUBTFUL_ODDS = 1.5, 0.25
"""As multiples of the threshold's odds. A detection between the two is neither an object nor background."""


class HeadStep:
    def __init__(self, head: VotingHead, tiles: Sequence[EncodedTile], classes: int, device: Device) -> None:
        self._head, self._tiles, self.device = device.place(head).train(), tiles, device
        self.modules = nn.ModuleDict({"head": self._head})
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(self._head.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        ]
        totals = sum(np.bincount(own.tile.boxes.classes, minlength=classes) for own in tiles) + np.ones(
            classes
        )
        self._class_weights = torch.tensor(
            class_weights(totals, 0.5), dtype=torch.float32, device=device.name
        )

    def draw(self, index: int, rng: np.random.Generator) -> list[EncodedTile]:
        return [self._tiles[n] for n in rng.integers(len(self._tiles), size=BATCH)]

    def update(self, batch: list[EncodedTile], progress: float) -> Tensor:
        features = torch.stack([own.features.permute(1, 2, 0) for own in batch]).permute(0, 3, 1, 2)
        with self.device.autocast():
            cells = self._head(features, SIZE)
        loss = voting_loss.loss(cells, [own.tile for own in batch], self._class_weights)
        loss.backward()
        self.optimizers[0].step()
        self.optimizers[0].zero_grad()
        return loss

    def validate(self) -> None:
        return None


def standardise(head: VotingHead, tiles: Sequence[EncodedTile]) -> None:
    """Give a new head the mean and deviation of each feature, and the objects' usual size."""
    sample = torch.cat([own.features[:, ::4, ::4].flatten(1) for own in tiles], 1).float().cpu()
    head.mean.copy_(sample.mean(1)[:, None, None])
    head.deviation.copy_(sample.std(1)[:, None, None] + 1e-3)
    if len(sizes := np.concatenate([own.tile.boxes.sizes for own in tiles])):
        head.usual_size.fill_(float(np.median(sizes)))


def matches(head: VotingHead, tiles: Sequence[EncodedTile], config: ModelConfig) -> Matches:
    """Score the head away from the windows' edges, as the edges cut objects that `predict` sees whole."""
    margin, states = round(EDGE_SHARE * float(head.usual_size)), []
    inner = slice(margin, AUTO_WINDOW - margin)
    for own in tiles:
        area, boxes = np.full_like(own.tile.area, UNLABELLED), own.tile.boxes
        area[inner, inner] = own.tile.area[inner, inner]
        tile = replace(
            own.tile, area=area, boxes=boxes[boxes.centred_in((margin, margin, inner.stop, inner.stop))]
        )
        states.append(compare_tile(tile, _rows(head, own, config), config))
    return Matches.pooled(states)


def pseudo_labelled(head: VotingHead, encoded: EncodedTile, config: ModelConfig) -> EncodedTile:
    """Label the window with the head's sure detections. Its calibration keeps the rare classes among them."""
    found, area = (
        first_choices(boxes_from(_rows(head, encoded, config), config.nms_iou)),
        encoded.tile.area.copy(),
    )
    found = found[pixel_at_centres(area, found.centres) != UNLABELLED].clipped((0, 0, *SIZE))
    odds = found.scores / (1 - found.scores + 1e-9) * (1 - config.confidence) / config.confidence
    for left, top, right, bottom in found.xyxy[(odds >= DOUBTFUL_ODDS) & (odds < SURE_ODDS)]:
        area[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = UNLABELLED
    return replace(encoded, tile=replace(encoded.tile, area=area, boxes=found[odds >= SURE_ODDS]))


@torch.no_grad()
def _rows(head: VotingHead, encoded: EncodedTile, config: ModelConfig) -> Tensor:
    return box_rows(head.eval().objects(encoded.features, SIZE), SCORING_CONFIDENCE, config.class_shifts)
