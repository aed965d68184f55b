"""The live model, on slides of a red and a blue texture."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import noise, pyramid, write_study

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.labels import Boxes, Labels
from fewslide.annotations.marks import Mark
from fewslide.live.model import LiveModel, LiveSettings
from fewslide.loading.study import load_study
from fewslide.models.features import PatchFeatures

SIZE, WHOLE = (448, 224), (0, 0, 448, 224)
RED, BLUE = (200, 60, 90), (60, 60, 170)
SPOTS = [(60, 60), (150, 160), (330, 110)]


def two_textures(seed):
    """Red left of x = 160, and blue right of it."""
    return np.where(np.arange(448)[:, None] < 160, RED, BLUE).astype(np.uint8) + noise(SIZE, seed) // 8


def spotted(seed):
    picture = np.array(RED, np.uint8) + noise(SIZE, seed) // 8
    for x, y in SPOTS:
        picture[y - 16 : y + 16, x - 16 : x + 16] = BLUE
    return picture


def cohort(folder, draw):
    """Three training rows and a test row."""
    table = ["slide,case,mpp,split"]
    for index, split in enumerate(["train", "train", "train", "test"]):
        pyramid(folder / f"{index}.tif", draw(index), levels=1)
        table.append(f"{index}.tif,case{index},1,{split}")
    return load_study(write_study(folder, "\n".join(table))).rows


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return cohort(tmp_path_factory.mktemp("textures"), two_textures)


@pytest.fixture
def live(tmp_path):
    models = []

    def start(rows, task="segment", cache=tmp_path / "cache", **changes):
        settings = LiveSettings(task, ["Tumor", "Stroma"], 1.0, "test_resnet", "cpu", False, pretrained=False)
        models.append(LiveModel(rows, replace(settings, **changes), cache))
        models[-1].wait(whole_sample=True)
        return models[-1]

    yield start
    for model in models:
        model.close()


def stroke(name, x):
    return Mark(f"{name}{x}", name, shapely.LineString([(x, 40), (x, 180)]), 10)


STROKES = [stroke("Tumor", 70), stroke("Stroma", 330)]


def seen(model, row, bounds=WHOLE, size=SIZE):
    model.look_at(row, bounds)
    model.wait()
    return model.predict(row, bounds, size)


def is_right(classes):
    return (classes[:, :130] == 0).mean() > 0.9 and (classes[:, 190:] == 1).mean() > 0.9


def test_two_strokes_on_one_slide_segment_another(rows, live):
    model = live(rows)
    model.set_marks(rows[0], STROKES[:1])
    assert (seen(model, rows[3])[0] == 255).all() and not model.state().can_predict
    model.set_marks(rows[0], STROKES)
    classes, confidence = seen(model, rows[3])
    assert is_right(classes) and confidence.min() >= 0.499 and confidence.max() <= 1
    state = model.state()
    assert state.can_predict and (state.pending_in_view, state.encoded, state.total) == (0, 6, 6)

    zoomed = seen(model, rows[3], (-100, 50, 300, 150), (200, 50))[0]
    assert (zoomed[:, :50] == 255).all()
    assert (zoomed[:, 50:] == classes[51:150:2, 1:300:2]).mean() > 0.97
    assert (seen(model, rows[3], (900, 900, 1000, 1000))[0] == 255).all()


def test_a_mark_in_view_counts_at_once_and_leaves_no_trace(rows, live):
    model = live(rows)
    model.set_marks(rows[0], STROKES)
    before, version = seen(model, rows[0]), model.state().version
    model.close()
    model.set_marks(rows[0], [*STROKES, Mark("over", "Stroma", shapely.box(0, 0, 150, 224))])
    assert model.state().version > version and not model.state().can_predict
    model.set_marks(rows[0], [*STROKES, stroke("Stroma", 30)])
    assert not np.array_equal(model.predict(rows[0], WHOLE, SIZE)[0], before[0])
    model.set_marks(rows[0], STROKES)
    assert all(map(np.array_equal, model.predict(rows[0], WHOLE, SIZE), before, strict=True))


def test_a_hairline_teaches_once_its_class_is_added(rows, live):
    model = live(rows)
    model.set_marks(rows[0], [STROKES[0], Mark("dab", "Fat", shapely.Point(330, 100), 0.2)])
    assert (seen(model, rows[1])[0] == 255).all()
    model.set_classes(["Tumor", "Stroma", "Fat"])
    assert set(np.unique(seen(model, rows[1])[0])) == {0, 2}


def test_annotations_and_filled_regions_teach(rows, live):
    halves = [shapely.box(0, 0, 160, 224), shapely.box(160, 0, 448, 224)]
    model = live(rows)
    model.set_annotations(rows[0], Labels(ShapeRaster(halves, [0, 1])))
    assert is_right(seen(model, rows[1])[0])
    model = live(rows, fill_class="Stroma")
    model.set_marks(rows[0], [Mark("a", "Tumor", halves[0]), Mark("b", "Region*", shapely.box(*WHOLE))])
    assert is_right(seen(model, rows[1])[0])


def test_a_test_row_never_teaches_and_is_never_visited(rows, live):
    model = live(rows)
    model.set_marks(rows[3], STROKES)
    model.set_annotations(rows[3], Labels(ShapeRaster([mark.area for mark in STROKES], [0, 1])))
    assert (seen(model, rows[3])[0] == 255).all()
    places = []
    while place := model.next_place(places):
        places.append(place)
        assert shapely.box(*place.bounds).contains(shapely.Point(place.x, place.y))
    assert len(places) == 6 and {place.row for place in places} == set(rows[:3])


def test_next_goes_to_the_tissue_that_has_no_mark_and_says_why(rows, live):
    model = live(rows)
    assert "Nothing is marked" in model.next_place().reason
    model.set_marks(rows[0], [stroke("Stroma", x) for x in (200, 260, 330, 400)])
    model.wait()
    place = model.next_place()
    assert place.x < 160 and "Only Stroma" in place.reason and "no marks yet" in place.reason


def test_one_click_shows_the_other_objects_and_a_rejection_is_background(live, tmp_path):
    rows = cohort(tmp_path, spotted)
    model = live(rows, "detect")
    spots = [shapely.box(x - 16, y - 16, x + 16, y + 16) for x, y in SPOTS]
    model.set_marks(rows[0], [Mark("a", "Stroma", spots[0])])
    classes = seen(model, rows[1])[0]
    assert [classes[y, x] for x, y in SPOTS] == [1, 1, 1] and (classes == 255).mean() > 0.85
    model.set_marks(rows[2], [Mark(str(index), "Rejected*", spot) for index, spot in enumerate(spots)])
    assert (seen(model, rows[1])[0] == 1).sum() < (classes == 1).sum() / 2

    model = live(rows, "detect")
    boxes = Boxes(shapely.bounds(spots), np.zeros(3, int), np.ones(3))
    model.set_annotations(rows[0], Labels(ShapeRaster([shapely.box(*WHOLE)], [0]), boxes))
    classes = seen(model, rows[1])[0]
    assert [classes[y, x] for x, y in SPOTS] == [0, 0, 0] and (classes == 255).mean() > 0.85


def test_a_restart_encodes_nothing_again(rows, live, monkeypatch):
    live(rows).close()
    monkeypatch.setattr(PatchFeatures, "forward", None)
    model = live(rows)
    model.set_marks(rows[0], STROKES)
    assert is_right(seen(model, rows[1])[0]) and not model.state().error


def test_it_works_where_nothing_can_be_cached(rows, live, tmp_path):
    (tmp_path / "file").touch()
    model = live(rows, cache=tmp_path / "file" / "cache")
    model.set_marks(rows[0], STROKES)
    assert is_right(seen(model, rows[1])[0]) and not model.state().error


def test_an_unreadable_slide_is_named_and_stops_no_other(live, tmp_path):
    rows = cohort(tmp_path, two_textures)
    rows[2].slide.path.write_bytes(b"no slide")
    model = live(rows)
    model.set_marks(rows[2], STROKES)
    model.set_marks(rows[0], STROKES)
    assert (seen(model, rows[2])[0] == 255).all()
    assert is_right(seen(model, rows[1])[0]) and "2.tif" in model.state().error


def test_a_view_that_is_too_large_shows_what_has_been_seen(rows, live, monkeypatch):
    monkeypatch.setattr("fewslide.live.model.MAX_VIEW_TILES", 1)
    model = live(rows)
    model.set_marks(rows[0], STROKES)
    seen(model, rows[3], (300, 0, 400, 100))
    assert not model.state().view_too_large
    classes = seen(model, rows[3], size=(16, 8))[0]
    assert model.state().view_too_large and (classes[:, :8] == 255).all() and (classes[:, 8:] == 1).all()


def test_glass_is_neither_painted_nor_encoded(live, tmp_path):
    def beside_glass(seed):
        return np.pad(two_textures(seed), ((0, 448), (0, 0), (0, 0)), constant_values=243)

    rows = cohort(tmp_path, beside_glass)
    model = live(rows[:1], tissue=True)
    model.set_marks(rows[0], STROKES)
    classes, confidence = seen(model, rows[0], (0, 0, 448, 672), (448, 672))
    assert (classes[:200] != 255).all() and (classes[250:] == 255).all() and not confidence[250:].any()
    model.look_at(rows[0], (0, 460, 448, 672))
    assert not model.state().pending_in_view
