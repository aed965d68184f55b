import json

import numpy as np
import pytest
import shapely
import tifffile
from helpers import feature, geojson, read_one
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

from fewslide import InputError
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.formats.qupath import parse_geojson
from fewslide.annotations.geojson_writer import predicted_feature, write_geojson
from fewslide.annotations.shapes import polygons_of
from fewslide.annotations.tracing import trace
from fewslide.slides.grid import Window
from fewslide.slides.rasters import MaskFile, Mosaic
from fewslide.slides.slide import Slide, View
from fewslide.slides.writers import write_mask


def pixels(labels):
    return labels.area.read(1, Window(0, 0, 200, 100))


def imagined_view(size, scale):
    return View(Slide(None, size, 0.25, "0"), 0, scale, scale)


@pytest.mark.parametrize("scale", [4, 16, 10.7])
def test_annotation_to_mask_to_geojson_keeps_its_place_far_from_the_origin(tmp_path, scale):
    view = imagined_view((100_000, 90_000), scale)
    centre = shapely.Point(98_304.3 - 40 * scale, 81_920.7)  # On the border of two traced windows.
    drawn = centre.buffer(90 * scale) - box(*centre.buffer(20 * scale).bounds)
    write_mask(tmp_path / "mask.tif", ShapeRaster([drawn], [1]), view, pyramid=False)
    stored = MaskFile(tmp_path / "mask.tif", view.whole.level0(scale))
    mosaic, near = (
        Mosaic(view.size, scale),
        Window(int(centre.x / scale) - 99, int(centre.y / scale) - 99, 199, 199),
    )
    mosaic.put(near.x, near.y, stored.read(scale, near))
    write_geojson(
        tmp_path / "a.json",
        [predicted_feature(p, "B", (0, 0, 0), "annotation", {}) for p in trace(mosaic, view)[1]],
    )
    (back,) = (
        shape.geometry for shape in parse_geojson(json.loads((tmp_path / "a.json").read_text())).shapes
    )
    assert back.is_valid and len(back.interiors) == 1
    assert shapely.hausdorff_distance(back, drawn) <= scale
    assert back.centroid.distance(drawn.centroid) < 0.15 * scale
    assert back.area == pytest.approx(drawn.area, rel=0.01)


def test_image_and_labels_agree_at_a_coarse_level_far_from_the_origin(tmp_path):
    tile = np.full((256, 256, 3), 255, np.uint8)
    tile[64:128, 32:160] = 0
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for level, side in enumerate((65536, 16384, 8192)):
            tiles = (
                tile if level == 2 and index == 32 * 30 + 29 else None for index in range((side // 256) ** 2)
            )
            tiles = iter([np.full_like(tile, 255), *list(tiles)[1:]])
            writer.write(
                tiles,
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(256, 256),
                subfiletype=min(level, 1),
                compression="zlib",
                metadata=None,
            )
    dark = box(*(8 * np.array([29 * 256 + 32, 30 * 256 + 64, 29 * 256 + 160, 30 * 256 + 128])))
    for mpp in (2.0, 2.7):
        view = Slide.open(tmp_path / "a.tif", 0.25).at(mpp)
        window = Window(int(59_400 / view.scale), int(61_800 / view.scale), 200, 120)
        labelled = ShapeRaster([dark], [0]).read(view.scale, window) == 0
        seen = view.read(window)[..., 0] < 128
        assert view.level == 2 and labelled.sum() > 4000
        assert np.abs(np.argwhere(seen).mean(axis=0) - np.argwhere(labelled).mean(axis=0)).max() <= 0.5


@given(st.integers(0, 10_000), st.sampled_from([1, 3.3]))
def test_any_mask_gives_valid_polygons(seed, scale):
    values = (
        np.random.default_rng(seed)
        .choice(np.array([0, 1, 255], np.uint8), (10, 12))
        .repeat(4, 0)
        .repeat(4, 1)
    )
    view = imagined_view((round(48 * scale), round(40 * scale)), scale)
    mosaic = Mosaic(view.size, scale, side=16)
    mosaic.put(0, 0, values)
    traced = trace(mosaic, view, side=20)
    polygons = [(polygon, value) for value, found in traced.items() for polygon in found]
    assert all(polygon.is_valid for polygon, _ in polygons)
    assert np.array_equal(ShapeRaster(*zip(*polygons, strict=True)).read(scale, view.whole), values)


def test_unannotated_pixels_are_ignored_and_the_inner_shape_wins(tmp_path):
    geojson(
        tmp_path / "a.geojson",
        [feature(box(20, 20, 40, 40), "stroma "), feature(box(10, 10, 60, 60), "TUMOR")],
    )
    expected = np.full((100, 200), 255)
    expected[10:60, 10:60], expected[20:40, 20:40] = 0, 1
    assert np.array_equal(pixels(read_one(tmp_path, "a.geojson")[0]), expected)


@pytest.mark.parametrize(("extra", "unmarked"), [('fill_class = "Stroma"', 1), ("", 255)])
def test_a_region_is_filled_only_with_a_fill_class(tmp_path, extra, unmarked):
    shapes = [
        feature(box(0, 0, 100, 100), "Region*"),
        feature(box(0, 0, 20, 20), "Tumor"),
        feature(box(50, 0, 60, 9), "Ignore*"),
    ]
    geojson(tmp_path / "a.geojson", shapes)
    assert pixels(read_one(tmp_path, "a.geojson", extra=extra)[0])[5, [5, 30, 55, 150]].tolist() == [
        0,
        unmarked,
        255,
        255,
    ]


def test_both_lobes_of_a_crossed_outline_are_kept(tmp_path):
    geojson(
        tmp_path / "a.geojson", [feature(shapely.Polygon([(0, 0), (100, 100), (100, 0), (0, 100)]), "Tumor")]
    )
    assert pixels(read_one(tmp_path, "a.geojson")[0])[50, [5, 95]].tolist() == [0, 0]


def test_an_empty_export_means_unannotated(tmp_path):
    geojson(tmp_path / "a.geojson", [])
    assert read_one(tmp_path, "a.geojson")[0] is None
    assert read_one(tmp_path, "a.geojson", "detect")[0] is None


def test_shapes_are_never_dropped_silently(tmp_path):
    tumour = feature(box(0, 0, 9, 9), "Tumor")
    geojson(tmp_path / "a.geojson", [tumour, feature(box(9, 9, 20, 20), "Strom")])
    with pytest.raises(InputError, match=r"'Strom' \(1\). Did you mean 'Stroma'"):
        read_one(tmp_path, "a.geojson")
    assert pixels(read_one(tmp_path, "a.geojson", extra='[aliases]\nStrom = "Stroma"')[0])[15, 15] == 1
    geojson(tmp_path / "a.geojson", [tumour, feature(box(900, 0, 999, 9), "Tumor")])
    with pytest.raises(InputError, match="outside"):
        read_one(tmp_path, "a.geojson")
    geojson(tmp_path / "a.geojson", [tumour, feature(box(9, 9, 20, 20))])
    assert "1 shape was not used, like all that have no class" in read_one(tmp_path, "a.geojson")[1][0]
    assert pixels(read_one(tmp_path, "a.geojson", extra='[aliases]\n"" = "Stroma"')[0])[15, 15] == 1
    geojson(tmp_path / "a.geojson", [feature(box(x, 0, x + 100, 9), "Tumor") for x in (120, 180)])
    assert "1 shape lies mostly outside" in read_one(tmp_path, "a.geojson")[1][0]


def test_our_predictions_are_labels_only_once_corrected(tmp_path):
    write_geojson(
        tmp_path / "a.geojson", [predicted_feature(box(0, 0, 9, 9), "Stroma", (0, 0, 0), "annotation", {})]
    )
    write_mask(tmp_path / "a.ome.tif", ShapeRaster([box(0, 0, 9, 9)], [1]), imagined_view((200, 100), 1))
    for name in ("a.geojson", "a.ome.tif"):
        with pytest.raises(InputError, match="own predictions"):
            read_one(tmp_path, name)
        assert pixels(read_one(tmp_path, name, corrected="yes")[0])[4, 4] == 1


@given(st.integers(0, 10_000))
def test_tracing_specks_across_windows_gives_valid_polygons_of_the_same_area(seed):
    values = np.random.default_rng(seed).choice(np.array([0, 1], np.uint8), (20, 24), p=[0.8, 0.2])
    view, mosaic = imagined_view((79, 66), 3.3), Mosaic((24, 20), 3.3)
    mosaic.put(0, 0, values)
    traced = trace(mosaic, view, side=7)
    assert all(shapely.is_valid(polygons).all() for polygons in traced.values())
    assert shapely.area(traced[0]).sum() == pytest.approx((values == 0).sum() * 3.3**2, rel=0.15)


@given(st.integers(0, 10_000), st.floats(0.5, 9), st.integers(-20, 20), st.integers(-20, 20))
def test_a_pixel_belongs_to_the_outline_that_holds_its_centre(seed, scale, x, y):
    window = Window(x + 9000, y + 7000, 30, 20)
    corners = (np.random.default_rng(seed).uniform(-5, 35, (7, 2)) + window[:2]) * scale
    parts = polygons_of(shapely.Polygon(corners))
    rows, columns = np.mgrid[window.y : window.bottom, window.x : window.right] + 0.5
    expected = shapely.contains_xy(shapely.multipolygons(parts), columns * scale, rows * scale)
    assert np.array_equal(ShapeRaster(parts, [0] * len(parts)).read(scale, window) == 0, expected)


SQUARE = {"type": "Polygon", "coordinates": [[[0, 0, 1], [9, 0, 1], [9, 9, 1], [0, 9, 1]]]}


@pytest.mark.parametrize(
    "properties",
    [
        {"classification": {"names": ["Tumor", "Edge"]}, "measurements": {"Area": float("nan")}},
        {"classification": {"name": "Edge", "parentClass": {"name": "Tumor"}}, "object_type": "annotation"},
        {"classification": {"name": "Tumor: Edge"}, "measurements": [{"name": "Area", "value": "NaN"}]},
        {"classification": {"name": "Tumor: Edge", "names": ["Tumor", "Edge"]}},
        {"classification": "Tumor: Edge"},
    ],
)
@pytest.mark.parametrize("geometry", [SQUARE, {"type": "GeometryCollection", "geometries": [SQUARE]}])
def test_qupath_dialects_of_one_shape(tmp_path, properties, geometry):
    shape = {"type": "Feature", "geometry": geometry, "properties": properties}
    root = {"geometry": None, "properties": {"objectType": "root", "childObjects": [shape]}}
    (tmp_path / "a.json").write_text(json.dumps(root))
    labels, _ = read_one(tmp_path, "a.json", extra='[aliases]\n"tumor:edge" = "Stroma"')
    assert (pixels(labels) == 1).sum() == 81


@pytest.mark.parametrize(
    "text", ["{", "3", '{"features": [1]}', '{"type": "Point", "coordinates": [NaN, 1]}', "[" * 9999]
)
def test_broken_geojson_gets_a_message(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(InputError, match=r"row 2: a\.geojson"):
        read_one(tmp_path, "a.geojson")


@given(st.integers(0, 10_000))
def test_noise_that_touches_at_corners_is_traced_exactly(seed):
    values = (
        np.random.default_rng(seed)
        .choice(np.array([0, 1], np.uint8), (20, 24), p=[0.4, 0.6])
        .repeat(4, 0)
        .repeat(4, 1)
    )
    view, mosaic = imagined_view((96, 80), 1), Mosaic((96, 80), 1)
    mosaic.put(0, 0, values)
    for value, polygons in trace(mosaic, view, side=32).items():
        assert shapely.is_valid(polygons).all() and shapely.area(polygons).sum() == (values == value).sum()


def test_specks_go_but_not_the_sliver_of_a_large_area_in_the_next_window():
    values = np.zeros((64, 64), np.uint8)
    values[10:14, 5:33], values[40:42, 31:33], values[50, 50] = 1, 1, 1
    view, mosaic = imagined_view((64, 64), 1), Mosaic((64, 64), 1)
    mosaic.put(0, 0, values)
    traced = trace(mosaic, view, side=32, speck=8)
    assert [list(shapely.area(traced[value])) for value in (0, 1)] == [[64 * 64 - 112], [112]]
