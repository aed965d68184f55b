"""Stitching, checked with networks whose right answer is known."""

import cv2
import numpy as np
import pytest
import shapely
import torch
from helpers import config, noise, pyramid
from hypothesis import given
from hypothesis import strategies as st

from fewslide.annotations.convert import ShapeRaster
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.models.networks import Network
from fewslide.slides.tissue import find_tissue


class Fake(Network):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0

    def infer(self, images, confidence):
        self.calls += 1
        return [self.function(image) for image in images]


def predictor(function, **changes):
    return Predictor(Model(config(**changes), Fake(function)), Device("cpu", False))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    picture = noise((701, 533))
    return pyramid(tmp_path_factory.mktemp("slide") / "a.tif", picture), picture


@given(
    st.sampled_from([128, 192, 256, 1024]),
    st.sampled_from([0, 32, 64]),
    st.integers(0, 600),
    st.integers(0, 400),
)
def test_every_wanted_pixel_gets_its_own_class_and_no_other_pixel_gets_any(noisy, window, overlap, x, y):
    slide, picture = noisy
    wanted = ShapeRaster([shapely.box(x, y, x + 300, y + 200)], [0])
    labels = predictor(lambda image: image.clone(), window=window, overlap=overlap).predict(slide, wanted)
    expected = np.full((533, 701), 255)
    expected[y : y + 200, x : x + 300] = picture.argmax(axis=2)[y : y + 200, x : x + 300]
    assert np.array_equal(labels.area.read(1, slide.at(1).whole), expected)


def test_windows_that_disagree_leave_no_seam(tmp_path):
    """The border between two classes slopes from one window's opinion to the next, and never jumps."""
    picture = np.repeat(np.linspace(0, 255, 128).astype(np.uint8), 900 * 3).reshape(128, 900, 3)
    slide, biases = pyramid(tmp_path / "a.tif", picture), iter([0.1, -0.1] * 9)

    def biased(image):
        first = image[0] + next(biases)
        return torch.stack([first, 1 - first])

    labels = predictor(biased).predict(slide, find_tissue(slide, False))
    border = labels.area.read(1, slide.at(1).whole).sum(axis=0, dtype=int)
    assert np.ptp(border) > 20 and np.abs(np.diff(border)).max() <= 1


def test_glass_is_skipped_and_a_sample_is_bounded(noisy):
    corner = predictor(lambda image: image.clone())
    corner.predict(noisy[0], ShapeRaster([shapely.box(0, 0, 50, 50)], [0]))
    assert corner._runner._network.calls == 1
    corner.predict(noisy[0], find_tissue(noisy[0], False), max_windows=3)
    assert corner._runner._network.calls == 4


def dark_squares(image):
    """A perfect detector, but for a wobble. It boxes cut-off objects too, in another class."""
    stats = cv2.connectedComponentsWithStats((image[0] < 0.5).numpy().astype(np.uint8))[2][1:]
    rows = [[x, y, x + w, y + h, 0.9, int(w != h)] for x, y, w, h, _ in stats]
    wobble = torch.rand(len(rows), 1) * torch.tensor([1, 1, 1, 1, 0.1, 0])
    return torch.tensor(rows, dtype=torch.float32).view(-1, 6) + wobble


@pytest.mark.parametrize(("side", "window", "overlap"), [(12, 256, 64), (12, 1024, 64), (60, 288, 96)])
@pytest.mark.parametrize("shift", [0, 5, 18])
def test_each_object_is_found_once_wherever_the_grid_falls(tmp_path, side, window, overlap, shift):
    picture = np.full((900, 900, 3), 255, np.uint8)
    corners = [(x, y) for x in range(shift, 830, side + 7) for y in range(shift, 830, side + 7)]
    for x, y in corners:
        picture[y : y + side, x : x + side] = 0
    slide = pyramid(tmp_path / "a.tif", picture)
    torch.manual_seed(0)
    boxes = (
        predictor(dark_squares, task="detect", window=window, overlap=overlap)
        .predict(slide, find_tissue(slide, False))
        .boxes
    )
    assert sorted(map(tuple, (boxes.xyxy[:, :2] + 1e-4).astype(int).tolist())) == sorted(corners)
    assert not boxes.classes.any()
