"""The live model's cache, its grid of tiles and its background threads."""

import os
from functools import partial
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fewslide.live.background import Background, Priority
from fewslide.live.cache import SUFFIX, DiskCache
from fewslide.live.tiles import TileGrid
from fewslide.models.device import Device
from fewslide.slides.grid import Window, even_edges


def test_the_least_recently_used_array_goes_first_even_after_a_restart(tmp_path):
    array, cache = np.zeros(1000, np.uint8), DiskCache(tmp_path, 3500)
    (tmp_path / "users.npy").write_bytes(bytes(5000))
    for age, name in enumerate("abc"):
        cache.put(name, array)
        os.utime(tmp_path / (name + SUFFIX), (age, age))
    assert np.array_equal(cache.get("a"), array)
    DiskCache(tmp_path, 3500).put("d", array)
    assert {path.name.split(".")[0] for path in tmp_path.iterdir()} == {"a", "c", "d", "users"}


def test_a_cut_file_counts_as_missing(tmp_path):
    cache, path = DiskCache(tmp_path), tmp_path / ("a" + SUFFIX)
    cache.put("a", np.zeros(1000))
    for length in (500, 20, 0):
        path.write_bytes(path.read_bytes()[:length])
        assert cache.get("a") is None


@given(st.builds(Window, *[st.integers(-300, 1200)] * 2, *[st.integers(1, 900)] * 2))
def test_a_part_of_a_grid_has_the_tiles_that_overlap_it(window):
    part = TileGrid(None, 2.0, even_edges(1000, 224), even_edges(700, 224)).part(window.level0(2))
    xs, ys = (list(pairwise(even_edges(extent, 224).tolist())) for extent in (1000, 700))
    tiles = [Window(left, top, right - left, bottom - top) for top, bottom in ys for left, right in xs]
    expected = [tile for tile in tiles if all(tile.intersection(window)[2:])]
    assert [tile.window for tile in part.tiles()] == expected
    assert part.boxes.tolist() == [list(tile.level0(2)) for tile in expected]


def test_the_view_comes_first_and_a_pause_holds_only_the_long_job():
    done, steps = [], []
    background = Background(Device("cpu", False), (bool(steps.append(step)) for step in range(3)))
    background.pause(True)
    for priority, name in [(Priority.MARKS, "mark"), (Priority.VIEW, "old view"), (Priority.VIEW, "view")]:
        background.add(priority, {name: partial(done.append, name)}, replace=True)
    background.wait(for_long_job=True)
    assert (done, steps) == (["view", "mark"], [0])
    background.pause(False)
    background.wait(for_long_job=True)
    background.close()
    assert steps == [0, 1, 2]
