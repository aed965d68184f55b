import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from fewslide.annotations.labels import Boxes
from fewslide.annotations.radii import radii_of
from fewslide.tasks.samples import Tile
from fewslide.training.tiles import turned

EGG = shapely.Point(30, 40).buffer(18).union(shapely.Point(52, 52).buffer(8)).convex_hull


def objects(*shapes):
    shapes = np.array(shapes)
    return Boxes(shapely.bounds(shapes), np.zeros(len(shapes), int), np.ones(len(shapes)), radii_of(shapes))


def iou(first, second):
    return first.intersection(second).area / first.union(second).area


@given(st.floats(0, 360), st.floats(0.3, 3), st.floats(-1e5, 1e5))
def test_an_outline_survives_as_radii(degrees, stretch, offset):
    shape = affinity.translate(affinity.scale(affinity.rotate(EGG, degrees), stretch, 1), offset)
    assert iou(objects(shape).polygons[0], shape) > 0.97


def test_rectangles_and_points_have_no_outline():
    box = shapely.box(0, 0, 10, 20)
    assert objects(box, shapely.Point(3, 3)).radii is None
    mixed = Boxes.joined([objects(box), objects(EGG, box)])
    assert [polygon.equals(box) for polygon in mixed.polygons] == [True, False, True]


@pytest.mark.parametrize("turn", list(np.ndindex(2, 2, 2)))
def test_an_outline_turns_with_its_tile(turn):
    area = shapely.contains_xy(EGG, *np.meshgrid(*[np.arange(96) + 0.5] * 2)).astype(np.uint8)
    tile = turned(Tile(np.zeros((96, 96, 3), np.uint8), area, objects(EGG), "site"), *turn)
    drawn = shapely.contains_xy(tile.boxes.polygons[0], *np.meshgrid(*[np.arange(96) + 0.5] * 2))
    assert (drawn != tile.area).sum() < 0.03 * area.sum()
