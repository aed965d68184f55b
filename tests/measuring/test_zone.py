import numpy as np
import pytest
import shapely

from fewslide.measuring.zone import Outline
from fewslide.slides.grid import Window


@pytest.mark.parametrize("window", [Window(0, 0, 90, 70), Window(21, 13, 17, 30), Window(500, 0, 4, 4)])
def test_an_outline_holds_the_pixels_whose_centres_it_holds(window):
    points = np.random.default_rng(0).uniform(-10, 200, (60, 2))
    area = shapely.multipoints(points[:40]).buffer(21) - shapely.multipoints(points[40:]).buffer(8)
    y, x = (np.mgrid[window.y : window.bottom, window.x : window.right] + 0.5) * 2.3
    assert np.array_equal(Outline(area).read(2.3, window) == 0, shapely.contains_xy(area, x, y))
    assert (Outline(shapely.MultiPolygon()).read(2.3, window) == 255).all()
