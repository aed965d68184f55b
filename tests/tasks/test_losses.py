"""What the losses teach, and what they leave alone."""

import numpy as np
import pytest
import torch
from helpers import noise

from fewslide.annotations.labels import Boxes
from fewslide.tasks import TASKS
from fewslide.tasks.detection.objects import Cells
from fewslide.tasks.detection.training import _targets
from fewslide.tasks.samples import Tile
from fewslide.tasks.segmentation.soft_labels import dithered


def cells(centre, boxes, logits):
    return Cells(centre, boxes, logits, logits[..., :0])


def test_unlabelled_pixels_get_no_gradient():
    area = np.zeros((32, 32), np.uint8)
    area[:, 16:] = 255
    tiles = [Tile(None, area, Boxes(np.array([[2.0, 2, 12, 12]]), np.array([1]), np.ones(1)), "")]
    logits, centre = torch.zeros(1, 2, 32, 32, requires_grad=True), torch.zeros(1, 8, 8, requires_grad=True)
    TASKS["segment"].training.loss(logits, tiles, torch.ones(2)).backward()
    boxes = torch.tensor([0.0, 0, 9, 9]).expand(1, 8, 8, 4)
    TASKS["detect"].training.loss(
        cells(centre, boxes, torch.zeros(1, 8, 8, 2)), tiles, torch.ones(2)
    ).backward()
    for gradient in (logits.grad, centre.grad):
        labelled, unlabelled = gradient.chunk(2, dim=-1)
        assert labelled.all() and not unlabelled.any()


@pytest.mark.parametrize("teaches_classes", [True, False])
def test_boxes_may_teach_places_without_classes(teaches_classes):
    boxes = Boxes(np.array([[2.0, 2, 12, 12]]), np.array([1]), np.ones(1))
    tiles = [Tile(None, np.zeros((32, 32), np.uint8), boxes, "", teaches_classes)]
    centre, logits = torch.zeros(1, 8, 8, requires_grad=True), torch.zeros(1, 8, 8, 2, requires_grad=True)
    TASKS["detect"].training.loss(
        cells(centre, torch.tensor([0.0, 0, 9, 9]).expand(1, 8, 8, 4), logits), tiles, torch.ones(2)
    ).backward()
    assert centre.grad.any() and logits.grad.any() == teaches_classes


def test_a_small_guess_is_pulled_firmly_towards_a_large_box():
    true = Boxes(np.array([[10.0, 10, 310, 310]]), np.array([0]), np.ones(1))
    log_half = torch.tensor(16.0).log().requires_grad_()
    boxes = (160 + log_half.exp() * torch.tensor([-1, -1, 1, 1])).expand(1, 80, 80, 4)
    output = cells(torch.zeros(1, 80, 80), boxes, torch.zeros(1, 80, 80, 2))
    TASKS["detect"].training.loss(
        output, [Tile(None, np.zeros((320, 320), np.uint8), true, "")], torch.ones(2)
    ).backward()
    assert log_half.grad < -1


def test_a_dither_keeps_the_shares():
    shares = torch.tensor([0.2, 0.0, 0.8])[:, None, None].expand(3, 200, 200)
    assert dithered(shares).mean((1, 2)).tolist() == pytest.approx([0.2, 0, 0.8], abs=0.01)


def test_a_doubtful_box_teaches_a_low_peak_and_both_its_classes():
    boxes = Boxes(np.array([[8, 8, 28, 28.0]] * 2), np.array([0, 1]), np.array([0.3, 0.1]))
    peak, *_, classes, _, _ = _targets(Tile(noise((32, 32)), np.zeros((32, 32), np.uint8), boxes, ""), 2)
    assert peak.max() == pytest.approx(0.4) and classes[4, 4].tolist() == [0.75, 0.25]
