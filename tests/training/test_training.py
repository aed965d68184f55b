import numpy as np
import pytest
import shapely
import torch
from helpers import pyramid
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Boxes, Labels
from fewslide.models.device import Device
from fewslide.slides.grid import Window
from fewslide.study.settings import Training
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample
from fewslide.training.colour import stain_jitter
from fewslide.training.depthwise import speed_up_depthwise
from fewslide.training.loop import Schedule, train
from fewslide.training.tiles import Sampler, TileLocation, TileSet, cut, turned


class Counting:
    """Its one weight counts the steps, and its validation scores are scripted."""

    def __init__(self, scores):
        self.modules, self.optimizers, self.device = nn.ModuleDict(), [], Device("cpu", False)
        self.modules.register_buffer("count", torch.zeros(()))
        self.validate = iter(scores).__next__

    def draw(self, index, rng):
        return None

    def update(self, batch, progress):
        return self.modules.count.add_(1).clone()


@pytest.mark.parametrize(
    ("keep_best", "patience", "ran", "kept"), [(False, None, 12, 12), (True, None, 12, 10), (True, 2, 8, 4)]
)
def test_checkpoint_choice_and_early_stopping(tmp_path, keep_best, patience, ran, kept):
    step = Counting([0.1, 0.5, 0.4, 0.3, 0.9, 0.2])
    history = train(step, Schedule(12, 2, lambda _: 0, keep_best, patience), 0, tmp_path, "")
    assert (history.steps[-1], history.kept_step, step.modules.count.item()) == (ran, kept, kept)


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    picture = np.full((400, 1200, 3), 255, np.uint8)
    picture[100:180, 120:240] = 0
    slide = pyramid(tmp_path_factory.mktemp("slide") / "a.tif", picture, mpp=0.5)
    boxes = Boxes(np.array([[120.0, 100, 240, 180]]), np.array([1]), np.ones(1))
    labels = Labels(ShapeRaster([shapely.box(0, 0, 1200, 400)], [0]), boxes)
    return Sample(Row("", "a", slide, None, "a", "", "", "train", False), labels, "")


@given(
    st.integers(-40, 110),
    st.integers(-40, 80),
    st.sampled_from([64, 96, 150]),
    st.tuples(*[st.booleans()] * 3),
)
def test_boxes_follow_their_objects_through_cutting_scaling_and_turning(boxed, x, y, side, turn):
    tile = turned(cut(TileLocation(boxed, boxed.row.slide.at(1), Window(x, y, side, side), None), 96), *turn)
    dark = tile.image[..., 0] < 100
    if len(tile.boxes):
        rows, columns = np.nonzero(dark)
        expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert tile.boxes.xyxy[0] == pytest.approx(expected, abs=1)
    else:
        assert (tile.area[dark] == 255).all(), "a sliver of an object is not background"


def test_rare_tiles_are_oversampled_and_empty_pseudo_labelled_ones_dropped(boxed):
    detect, training = TASKS["detect"], Training(tile=192, sampling="grid", oversample=8)
    counts = np.array([[99, 0, 1], [0, 1, 1], [0, 0, 1.0]])
    assert detect.training.draw_weights(counts, True, counts[:, :2].sum(axis=0), 8).tolist() == [1, 8, 0]
    tiles = TileSet.of([boxed], detect, 1.0, 2, training)
    assert sorted(Sampler.weighted(tiles, detect, training, 0.5, 0).epoch) == list(range(8))


def test_stain_jitter_changes_colour_but_not_place():
    torch.manual_seed(0)
    images = torch.full((4, 3, 8, 8), 0.8)
    images[..., 2, 5] = 0.2
    jittered = stain_jitter(images, 0.15)
    assert jittered[:, :, 0, 0].std(dim=0).min() > 0.005
    assert jittered.sum(1).flatten(1).argmin(1).tolist() == [2 * 8 + 5] * 4


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(5, 1, 2), (5, 2, 2), (3, 2, 1), (7, 3, 0), ((3, 5), (2, 1), (0, 2))]
)
@pytest.mark.parametrize("size", [(12, 12), (9, 14)])
def test_the_quick_depthwise_gradients_equal_pytorchs(kernel, stride, padding, size):
    layer = nn.Sequential(nn.Conv2d(4, 4, kernel, stride, padding, groups=4)).double()
    maps = torch.randn(2, 4, *size, dtype=torch.double, requires_grad=True)

    def gradients():
        output = layer(maps)
        return type(output.grad_fn), torch.autograd.grad(
            output.relu_().square().sum(), [maps, *layer.parameters()]
        )

    plain, expected = gradients()
    speed_up_depthwise(layer)
    quick, found = gradients()
    assert quick is not plain
    torch.testing.assert_close(found, expected)
