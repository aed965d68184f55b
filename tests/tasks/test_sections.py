"""The rows of a detector's summary."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import config, feature, geojson, noise, pyramid, read_one
from shapely import box

from fewslide.tasks.detection.outputs import summary_rows


def test_a_section_without_objects_has_a_row_and_a_speck_has_none(tmp_path):
    picture = np.full((400, 1400, 3), 242, np.uint8)
    for left, side in ((50, 300), (600, 300), (1200, 80)):
        picture[50 : 50 + side, left : left + side] = noise((side, side)) // 2 + np.uint8([120, 50, 120])
    geojson(tmp_path / "a.geojson", [feature(box(100, 100, 120, 120), "Tumor")])
    labels, _ = read_one(tmp_path, "a.geojson", "detect", picture=picture)
    view = pyramid(tmp_path / "a.tif", picture, 2.0).at(2.0)
    rows = summary_rows(labels, view, config("detect"))
    assert [(row["section"], row["objects"]) for row in rows] == [(1, 1), (2, 0)]
    assert (rows[1]["centre x"], rows[1]["centre y"]) == pytest.approx((750, 200), abs=5)
    empty = replace(labels, boxes=labels.boxes[np.arange(0)])
    assert [row["objects"] for row in summary_rows(empty, view, config("detect"))] == [0, 0]
