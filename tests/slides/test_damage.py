"""Reading what is left of a damaged slide."""

import numpy as np
from helpers import noise, pyramid, spoil

from fewslide.slides.damage import SalvagedSlide


def test_a_damaged_coarse_level_is_read_from_a_finer_one(tmp_path):
    view = pyramid(tmp_path / "a.tif", noise((40, 40)).repeat(16, 0).repeat(16, 1)).at(4)
    expected = view.read(view.whole)
    spoil(tmp_path / "a.tif", levels=[2])
    slide = SalvagedSlide.open(tmp_path / "a.tif")
    assert np.abs(slide.at(4).read(view.whole).astype(int) - expected).mean() < 4
    assert not slide.losses.parts
