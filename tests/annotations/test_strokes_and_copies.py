"""Outlines that were drawn in several strokes, and shapes that are in a file twice."""

import json

import numpy as np
import pytest
import shapely
from drawings import arcs, asap, imagescope, labelme, layer, region, square
from helpers import feature, geojson, read_one

from fewslide import InputError
from fewslide.slides.grid import Window

DISC = np.pi * 40**2
WRITERS = {
    "scope.xml": lambda lines: imagescope(layer("Tumor", *map(region, lines))),
    "asap.xml": lambda lines: asap(*(("Tumor", xy, "Spline") for xy in lines)),
    "a.geojson": lambda lines: json.dumps([feature(shapely.LineString(xy), "Tumor") for xy in lines]),
    "multi.geojson": lambda lines: json.dumps([feature(shapely.MultiLineString(lines), "Tumor")]),
    "labelme.json": lambda lines: labelme(*(("Tumor", "linestrip", xy) for xy in lines)),
}


def read(folder, name, text, task="segment"):
    (folder / name).write_text(text)
    return read_one(folder, name, task, "point_size_um = 10")


def tumour(labels):
    return int((labels.area.read(1, Window(0, 0, 200, 100)) == 0).sum())


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("count", "beyond"), [(1, -0.5), (1, 0.8), (2, 0), (4, -0.1), (5, 0.2)])
def test_strokes_in_any_order_and_direction_are_one_outline(tmp_path, name, count, beyond):
    lines = arcs(count, beyond, steps=60)
    lines = [xy[:: (-1) ** index] for index, xy in enumerate(lines[::2] + lines[1::2])]
    assert tumour(read(tmp_path, name, WRITERS[name](lines))[0]) == pytest.approx(DISC, rel=0.02)


def test_touching_outlines_stay_two_objects_though_their_strokes_are_there_twice(tmp_path):
    lines = [*arcs(3), *arcs(1, -0.3, centre=(130, 50), radius=-40)]
    labels, _ = read(tmp_path, "scope.xml", WRITERS["scope.xml"](lines + lines), "detect")
    assert labels.boxes.xyxy == pytest.approx(np.array([[10, 10, 90, 90], [90, 10, 170, 90]]), abs=0.5)


def test_a_hole_may_be_drawn_in_strokes_too(tmp_path):
    text = imagescope(layer("Tumor", region(square(0, 0, 100)), *(region(xy, negative=1) for xy in arcs(3))))
    assert tumour(read(tmp_path, "a.xml", text)[0]) == pytest.approx(100**2 - DISC, rel=0.01)


def test_a_lone_open_stroke_is_closed_only_where_its_tool_closes_it(tmp_path):
    half = arcs(2)[:1]
    labels, _ = read(tmp_path, "scope.xml", WRITERS["scope.xml"](half))
    assert labels.is_scattered and len(labels.strokes) == 1
    assert tumour(read(tmp_path, "asap.xml", WRITERS["asap.xml"](half))[0]) == pytest.approx(
        DISC / 2, rel=0.01
    )
    corners = [square(10, 10, 30)[:4], square(10, 40, 30)[:4]]
    assert tumour(read(tmp_path, "scope.xml", WRITERS["scope.xml"](corners))[0]) == 1800


def test_lines_side_by_side_enclose_nothing(tmp_path):
    lines = [[(0, 10), (190, 10)], [(0, 15), (190, 15)]]
    assert read(tmp_path, "a.geojson", WRITERS["a.geojson"](lines))[0].is_scattered


RING = arcs(1, steps=13, radius=20.3)[0][:-1]


@pytest.mark.parametrize("copy", [RING, RING[::-1], np.roll(RING, 5, axis=0), RING.round(), np.floor(RING)])
@pytest.mark.parametrize("task", ["detect", "segment"])
def test_a_copy_counts_once_and_is_refused_under_another_class(tmp_path, copy, task):
    shapes = [feature(shapely.Polygon(xy), "Tumor") for xy in (RING, RING + 6)]
    geojson(tmp_path / "a.geojson", [*shapes, feature(shapely.Polygon(copy), "tumor")])
    labels, notes = read_one(tmp_path, "a.geojson", task)
    assert (
        len(labels.boxes) == 2 * (task == "detect")
        and "1 shape was not used, like all that are copies" in notes[0]
    )
    geojson(tmp_path / "a.geojson", [*shapes, feature(shapely.Polygon(copy), "Stroma")])
    with pytest.raises(InputError, match="twice, under different classes, such as the Tumor and the Stroma"):
        read_one(tmp_path, "a.geojson", task)


def test_points_count_once_across_sets(tmp_path):
    sets = [("Tumor", [(20, 20), (24, 20)], "PointSet"), ("Tumor", [(20.4, 19.7), (60, 20)], "PointSet")]
    assert read(tmp_path, "a.xml", asap(*sets), "detect")[0].boxes.centres[:, 0].tolist() == [20, 24, 60]


def test_outlines_with_the_same_bounds_are_no_copies(tmp_path):
    corners = square(0, 0, 50)
    labels, _ = read(tmp_path, "a.xml", asap(("Tumor", corners[:3]), ("Stroma", corners[2:])))
    assert tumour(labels) == pytest.approx(1250, abs=30)
