"""What goes to QuPath, and what comes back from it."""

import hashlib
import json

import cv2
import numpy as np
import pytest
import shapely
from helpers import feature as drawn
from helpers import read_one, read_shapes
from shapely import box

import fewslide
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.formats.qupath import parse_geojson
from fewslide.annotations.geojson_writer import feature, predicted_feature, predicted_features, write_geojson
from fewslide.annotations.predictions import CHANGED, OwnPredictionError, drop_unreviewed
from fewslide.annotations.tracing import trace
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Mosaic
from fewslide.slides.slide import Slide, View
from fewslide.study.project import read_project

BLACK = (0, 0, 0)


def written(path, features):
    write_geojson(path, features)
    return np.array([shape for shape, _ in read_shapes(path)])


def assert_survive_snapping(polygons):
    xy = shapely.get_coordinates(polygons)
    assert (
        (xy == xy.round(2)).all() and shapely.is_valid(polygons).all() and (shapely.area(polygons) > 0).all()
    )
    assert shapely.equals_exact(shapely.set_precision(polygons, 0.01), polygons, normalize=True).all()


@pytest.mark.parametrize("seed", range(6))
def test_traced_polygons_survive_snapping_at_any_scale(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scale = [0.73, 0.31, 1.37, *rng.uniform(0.2, 20, 3)][seed]
    view = View(Slide(None, (round(200 * scale),) * 2, 0.25, "0"), 0, scale, scale)
    field = cv2.GaussianBlur(rng.normal(size=view.size), (0, 0), 1.1)
    mosaic = Mosaic(view.size, scale)
    mosaic.put(0, 0, np.digitize(field, [-0.1, 0.12]).astype(np.uint8))
    for polygons in trace(mosaic, view, side=64).values():
        features = predicted_features(polygons, np.zeros(len(polygons), int), ["A"], [BLACK])
        back = written(tmp_path / "a.geojson", features)
        assert_survive_snapping(back)
        assert shapely.area(back).sum() == pytest.approx(shapely.area(polygons).sum(), rel=1e-3)


def test_spikes_and_slivers_are_dropped_from_any_shape(tmp_path):
    spiked = shapely.Polygon([(0, 0), (9, 0), (9, 9), (30, 30.001), (8.999, 9), (0, 9)])
    crossed = shapely.Polygon([(0, 0), (4, 4), (4, 0), (0, 4)])
    features = [
        predicted_feature(box(5, 5, 5.004, 20), "A", BLACK, "detection", {}),
        predicted_feature(spiked, "A", BLACK, "annotation", {}),
        feature(box(3, 3, 3, 9), "Region*", BLACK, "annotation", {}),
        feature(crossed, "Region*", BLACK, "annotation", {}),
    ]
    back = written(tmp_path / "a.geojson", features)
    assert_survive_snapping(back)
    assert shapely.area(back).tolist() == [81, 4, 4] and back[0].bounds == (0, 0, 9, 9)


def predicted(geometry, name="Tumor", kind="annotation"):
    measurements = {"confidence": 0.5} if kind == "detection" else {}
    return json.loads(predicted_feature(geometry, name, BLACK, kind, measurements))


def found(x):
    return predicted(box(x, 10, x + 10, 20), kind="detection")


def reshaped(item, geometry):
    """As QuPath does it, which clears the measurements."""
    return {"geometry": geometry.__geo_interface__, "properties": item["properties"] | {"measurements": {}}}


def renamed(item, name):
    return item | {"properties": item["properties"] | {"classification": {"name": name}}}


def of_old(item):
    return item | {
        "properties": item["properties"] | {"measurements": {"fewslide prediction": 1}, "metadata": {}}
    }


def earlier(geometry, name):
    return drawn(geometry, name, metadata={"fewslide before import": "1"})


def suggested(geometry):
    return drawn(geometry, "Region*", measurements={"fewslide suggestion": 1})


def areas(items, corrected=False):
    """The area of each class that is left as labels."""
    drawing = parse_geojson(items)
    drop_unreviewed(drawing, Conventions(["Tumor", "Stroma"]), corrected)
    names = {shape.name for shape in drawing.shapes}
    return {name: sum(s.geometry.area for s in drawing.shapes if s.name == name) for name in names}


def test_the_checksum_tells_edits_from_the_rounding_of_qupath():
    disc = shapely.Point(180_000.3, 90_000.7).buffer(40.3)
    item = predicted(disc)
    exported = shapely.geometry.shape(item["geometry"])
    rounded = shapely.transform(exported.reverse(), lambda xy: xy.astype(np.float32).astype(float).round(2))
    versions = [
        reshaped(item, rounded),
        renamed(item, "tumor"),
        renamed(item, "Stroma"),
        reshaped(item, shapely.transform(exported, lambda xy: np.add(xy, (1, -1)))),
        reshaped(item, exported - disc.centroid.buffer(4)),
    ]
    shapes = parse_geojson(versions).shapes
    assert all(shape.predicted for shape in shapes)
    assert [CHANGED in shape.marks for shape in shapes] == [False, False, True, True, True]


LEFT, RIGHT = predicted(box(0, 0, 100, 100)), predicted(box(100, 0, 200, 100), "Stroma")
OWN = drawn(box(10, 10, 20, 20), "Stroma")


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("release", [dict, of_old])
def test_own_annotations_among_untouched_predictions_count_alone(corrected, release):
    assert areas([release(LEFT), release(RIGHT), OWN], corrected) == {"Stroma": 100}


def test_changed_predictions_count_without_the_corrected_column():
    assert areas([renamed(LEFT, "Stroma"), RIGHT]) == {"Stroma": 10_000}
    assert areas([reshaped(LEFT, box(0, 0, 50, 100)), RIGHT]) == {"Tumor": 5000}


def test_corrected_accepts_a_wholly_reviewed_file():
    added, shrunk = drawn(box(60, 0, 70, 10), "Tumor"), box(0, 0, 50, 100)
    assert areas([LEFT, RIGHT], True) == {"Tumor": 10_000, "Stroma": 10_000}
    assert areas([reshaped(LEFT, shrunk), RIGHT, added], True) == {"Tumor": 5100, "Stroma": 10_000}
    assert areas([drawn(shrunk, "Tumor"), of_old(RIGHT), added], True) == {"Tumor": 5100, "Stroma": 10_000}


def test_a_drawn_region_accepts_only_what_is_in_it():
    region = drawn(box(0, 0, 120, 50), "Region*")
    assert areas([LEFT, RIGHT, region]) == {"Region*": 6000, "Tumor": 5000, "Stroma": 1000}
    assert areas([LEFT, RIGHT, region, OWN]) == {"Region*": 6000, "Tumor": 4900, "Stroma": 1100}
    mended = reshaped(LEFT, box(0, 0, 100, 100) - box(0, 0, 20, 20))
    assert areas([mended, RIGHT, region], True) == {"Region*": 6000, "Tumor": 4600, "Stroma": 1000}
    assert areas([renamed(LEFT, "Stroma"), region]) == {"Region*": 6000, "Stroma": 5000}
    assert areas([reshaped(found(10), box(0, 40, 10, 60)), region]) == {"Region*": 6000, "Tumor": 200}


@pytest.mark.parametrize("corrected", [False, True])
def test_a_region_that_was_annotated_without_the_predictions_accepts_none(corrected):
    region = box(0, 0, 200, 100)
    assert areas([LEFT, earlier(region, "Region*")], corrected) == {"Region*": 20_000}
    assert areas([LEFT, drawn(region, "Empty*")], corrected) == {"Empty*": 20_000}
    before = [earlier(region, "Region*"), earlier(box(0, 0, 5, 5), "Stroma")]
    assert areas([LEFT, *before, OWN], corrected) == {"Region*": 20_000, "Stroma": 125}
    repeats = [drawn(box(x, 11, x + 9, 20), "Tumor") for x in (10, 30, 50)]
    items = [*map(found, range(10, 190, 20)), drawn(region, "Region*"), *repeats]
    assert areas(items, corrected) == {"Region*": 20_000, "Tumor": 243}


def test_a_suggested_region_accepts_once_someone_has_worked_in_it():
    items = [suggested(box(0, 0, 100, 100)), suggested(box(100, 0, 200, 100)), RIGHT]
    for corrected in (False, True):
        assert areas([*items, LEFT, OWN], corrected) == {"Region*": 10_000, "Tumor": 9900, "Stroma": 100}
        assert areas([*items, renamed(LEFT, "Stroma")], corrected) == {"Region*": 10_000, "Stroma": 10_000}
    assert areas([*items, LEFT], True) == {"Region*": 20_000, "Tumor": 10_000, "Stroma": 10_000}


@pytest.mark.parametrize(
    "items",
    [
        [LEFT, RIGHT],
        [LEFT, suggested(box(0, 0, 100, 100))],
        [of_old(LEFT), drawn(box(0, 0, 100, 100), "Region*")],
        [LEFT, drawn(box(0, 0, 100, 100), "Tumor bed")],
    ],
)
def test_predictions_that_nobody_worked_on_are_refused(items):
    with pytest.raises(OwnPredictionError):
        areas(items)


def test_untouched_outlines_in_an_area_without_a_class_are_ignored():
    assert areas([LEFT, RIGHT, OWN, drawn(box(0, 0, 50, 50))]) == {None: 2500, "Stroma": 100, "Ignore*": 9900}


def test_an_untouched_box_is_neither_an_object_nor_background(tmp_path):
    items = [found(10), renamed(found(50), "Stroma"), found(90), drawn(box(91, 11, 99, 19), "Stroma")]
    (tmp_path / "a.geojson").write_text(json.dumps(items))
    labels, notes = read_one(tmp_path, "a.geojson", "detect")
    assert labels.boxes.xyxy.tolist() == [[50, 10, 60, 20], [91, 11, 99, 19]]
    assert labels.area.read(1, Window(0, 0, 200, 100))[15, [15, 55, 95]].tolist() == [UNLABELLED, 0, 0]
    assert any("2 " in note and "unchanged" in note for note in notes)


def project(folder, *sources):
    images = [
        {
            "serverBuilder": {"builderType": "uri", "metadata": {"width": 9, "height": 9}} | source,
            "entryID": n,
        }
        for n, source in enumerate(sources)
    ]
    (folder / "fewslide-annotations").mkdir()
    for number in range(len(images)):
        (folder / f"fewslide-annotations/a.tif.{number}.geojson").touch()
    (folder / "p.qpproj").write_text(json.dumps({"images": images}))
    return folder / "p.qpproj"


def test_another_series_of_the_same_size_gives_no_annotations(tmp_path):
    (tmp_path / "a.tif").touch()
    series = [{"uri": (tmp_path / "a.tif").as_uri(), "args": ["--series", number]} for number in "10"]
    notes = []
    (entry,) = read_project(project(tmp_path, *series), [], notes)
    assert entry.export.name == "a.tif.1.geojson" and "another series" in notes[0]


def test_a_moved_slide_is_not_taken_for_its_namesake(tmp_path):
    path, notes = project(tmp_path, {"uri": "file:/gone/north/a.tif"}, {"uri": "file:/gone/south/a.tif"}), []
    (entry,) = read_project(path, [tmp_path / "south/a.tif"], notes)
    assert entry.export.name == "a.tif.1.geojson" and "north" in notes[0]


def test_an_unedited_script_of_an_earlier_release_is_upgraded(tmp_path, monkeypatch):
    monkeypatch.setattr("fewslide.workflows.scripts._RELEASED", {hashlib.sha256(b"old\n").hexdigest()[:16]})
    export, importing = fewslide.scripts(tmp_path)
    current = export.read_text()
    export.write_bytes(b"old\r\n")
    importing.write_text("mine")
    with pytest.raises(fewslide.InputError, match="import_predictions"):
        fewslide.scripts(tmp_path)
    assert (export.read_text(), importing.read_text()) == ("old\n", "mine")
    importing.unlink()
    fewslide.scripts(tmp_path)
    assert export.read_text() == current and "void forEachImage" in importing.read_text()


def test_boxes_are_written_as_other_shapes_are():
    corners = np.random.default_rng(0).uniform(0, 1e5, (50, 2))
    boxes = shapely.box(*corners.T, *(corners + 16.123).T)
    boxes[7] = box(5, 5, 5.004, 20)
    classes, scores = np.arange(51) % 2, np.linspace(0, 1, 51)
    names, colours = ['100% "A" %s', "ß"], [BLACK, (1, 2, 3)]

    def parsed(shapes):
        count = len(shapes)
        texts = predicted_features(
            shapes, classes[:count], names, colours, "detection", {"%d": scores[:count]}
        )
        return [json.loads(text) for text in texts]

    alone, mixed = parsed(boxes), parsed(np.append(boxes, shapely.Point(9, 9).buffer(5)))
    assert len(alone) == 49 and [each["properties"] for each in alone] == [
        f["properties"] for f in mixed[:-1]
    ]
    assert alone[7]["properties"]["measurements"]["%d"] == scores[8]
    assert alone[0]["properties"]["classification"]["name"] == names[0]
    shapes = [[shapely.geometry.shape(each["geometry"]) for each in own[:49]] for own in (alone, mixed)]
    assert shapely.equals(*shapes).all()
