"""Lines as strokes, and the viewer's marks as labels."""

import uuid

import numpy as np
import pytest
import shapely
from helpers import feature, geojson, noise, read_one, write_study
from PIL import Image

import fewslide
from fewslide import InputError
from fewslide.annotations.marks import Mark
from fewslide.annotations.shapes import WIDTH
from fewslide.cohort.cohort import Cohort
from fewslide.cohort.counts import slide_table
from fewslide.loading.slide_list import load_slide_list
from fewslide.loading.study import load_study
from fewslide.measuring.annotated import Annotations
from fewslide.measuring.layers import Gap
from fewslide.models.device import Device
from fewslide.planning.plan import make_plan
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.slide import Slide
from fewslide.study.marks import MarkStore
from fewslide.study.validation import choose_stroke_validation

FILL = 'fill_class = "Stroma"\ncomplete = true\n'
WHOLE = shapely.box(0, 0, 200, 100)


def line(left, right, y=50):
    return shapely.LineString([(left, y), (right, y)])


def mark(name, geometry, width_px=None):
    return Mark(str(uuid.uuid4()), name, geometry, width_px)


def pixels(labels):
    return labels.area.read(1, Window(0, 0, 200, 100))


def drawn(folder, features, task="segment", extra=""):
    return read_one(folder, geojson(folder / "a.geojson", features).name, task, extra)[0]


def marked(folder, marks, features=(), task="segment", extra="", annotations="a.geojson", split="train"):
    """Return the cohort of one slide with these marks and annotations."""
    Image.fromarray(noise((200, 100))).save(folder / "a.png")
    geojson(folder / "a.geojson", list(features))
    path = write_study(
        folder, f"slide,annotations,case,mpp,split\na.png,{annotations},1,1,{split}", task, extra
    )
    MarkStore.of_study(path).change(Slide.open(folder / "a.png", 1), marks)
    return Cohort.read(load_study(path))


def test_strokes_label_only_what_is_under_them(tmp_path):
    ring = shapely.Point(150, 50).buffer(30).exterior.coords
    zigzag = [(10 + 80 * (step % 2), 65 + 3 * step) for step in range(11)]
    features = [
        feature(line(0, 200, 5), "Stroma"),
        feature(shapely.LineString(ring), "Tumor", metadata={WIDTH: "4"}),
        feature(shapely.LineString(zigzag), "Tumor"),
        feature(line(10, 90), "Tumor", metadata={"arrowhead": ">"}),
        feature(WHOLE, "Region*"),
    ]
    labels = drawn(tmp_path, features, extra=FILL)
    assert labels.is_scattered and labels.strokes.counts(2).tolist() == [2, 1]
    assert pixels(labels)[[0, 9, 10, 50], 50].tolist() == [1, 1, UNLABELLED, UNLABELLED]
    assert pixels(labels)[50, [117, 120, 123, 150]].tolist() == [UNLABELLED, 0, UNLABELLED, UNLABELLED]


def test_the_gap_between_two_strokes_is_not_bridged(tmp_path):
    labels = drawn(tmp_path, [feature(line(0, 93), "Tumor"), feature(line(107, 300), "Tumor")])
    assert pixels(labels)[50, [90, 100, 110]].tolist() == [0, UNLABELLED, 0]


def test_strokes_give_no_areas(tmp_path):
    def measured(*features):
        drawn(tmp_path, [feature(line(110, 190), "Tumor"), feature(WHOLE, "Region*"), *features])
        table = load_slide_list(tmp_path / "study.toml")
        return Annotations(table.settings).layer(table.rows[0])

    layer = measured(feature(shapely.box(0, 0, 10, 10), "Tumor"))
    assert (layer.tissue.read(1, Window(0, 0, 200, 100)) == 0).sum() == 100
    with pytest.raises(Gap):
        measured()


def test_a_rejected_stroke_is_a_detector_s_background(tmp_path):
    labels = drawn(tmp_path, [feature(line(10, 90), "Rejected*"), feature(line(110, 190), "Tumor")], "detect")
    assert pixels(labels)[50, [50, 150]].tolist() == [0, UNLABELLED] and not len(labels.boxes)


def test_later_marks_lie_over_earlier_ones_and_change_the_key(tmp_path):
    marks = [mark("Tumor", line(10, 90), 6), mark("Stroma", shapely.Point(50, 50), 6)]
    first = marked(tmp_path, marks, extra=FILL, annotations="").annotated[0]
    assert (
        pixels(first.labels)[50, [20, 50, 150]].tolist() == [0, 1, UNLABELLED] and first.labels.is_scattered
    )
    assert marked(tmp_path, [], extra=FILL, annotations="").annotated[0].key == first.key
    second = marked(tmp_path, [mark("Region*", shapely.box(100, 0, 200, 100))], extra=FILL, annotations="")
    assert second.annotated[0].key != first.key
    assert pixels(second.annotated[0].labels)[50, [95, 150]].tolist() == [UNLABELLED, 1]


def test_an_added_class_lies_over_a_mask_whose_values_keep_their_meaning(tmp_path):
    Image.fromarray(np.tile(np.repeat(np.uint8([0, 255]), 100), (100, 1))).save(tmp_path / "mask.png")
    MarkStore(tmp_path / "study.marks").add_class("Fat")
    labels = marked(tmp_path, [mark("Fat", line(90, 110), 4)], annotations="mask.png").annotated[0].labels
    assert pixels(labels)[50, [50, 100, 150]].tolist() == [0, 2, 1] and not labels.is_scattered


def test_marks_replace_and_reject_objects_and_complete_nothing(tmp_path):
    boxes = [shapely.box(x, 40, x + 20, 60) for x in (10, 40, 70, 160)]
    features = [
        *(feature(box, "Tumor") for box in boxes[:3]),
        feature(shapely.box(0, 0, 100, 100), "Region*"),
    ]
    features.append(feature(shapely.box(100, 0, 150, 100), "Region*: Stroma"))
    marks = [mark("Stroma", boxes[0].buffer(2)), mark("Rejected*", boxes[1])]
    marks += [
        mark("Stroma", boxes[3]),
        mark("Tumor", boxes[3]),
        mark("Region*: Tumor", shapely.box(0, 0, 200, 9)),
    ]
    cohort = marked(tmp_path, marks, features, "detect")
    row, labels = cohort.annotated[0].row, cohort.annotated[0].labels
    assert sorted(zip(labels.boxes.centres[:, 0], labels.boxes.classes, strict=True)) == [
        (20, 1),
        (80, 0),
        (170, 0),
    ]
    known = labels.complete_classes[pixels(labels)[[5, 50, 5, 50], [120, 120, 190, 190]]]
    assert known.tolist() == [[True, True], [False, True], [True, False], [False, False]]
    settings, tissue = load_study(tmp_path / "study.toml").settings, Area(np.ones((100, 200), bool), 1)
    assert slide_table(cohort, settings, {row: tissue}) == {
        "a.png": {"Fully annotated mm²": 0.01, "% of tissue": 50}
    }

    alone = marked(tmp_path, [], task="detect", extra="complete = true", annotations="").annotated[0].labels
    assert alone.is_scattered and len(alone.boxes) == 2 and pixels(alone)[90, 90] == UNLABELLED


def test_the_marks_of_a_test_row_are_not_used(tmp_path):
    cohort = marked(tmp_path, [mark("Tumor", line(10, 90), 6)], split="test")
    assert not cohort.annotated + cohort.test and "neither taught nor scored" in cohort.notes[0]


def test_a_mark_of_a_class_that_is_gone_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"row 2: a\.\w+\.geojson: .*'Tumour'.*aliases"):
        marked(tmp_path, [mark("Tumour", line(10, 90), 6)])


def test_validation_has_several_strokes_of_each_class_and_training_keeps_half():
    rng, every_class = np.random.default_rng(0), np.ones(3, bool)
    strokes = {str(case): rng.multinomial(3, [0.6, 0.33, 0.07]) for case in range(60)}
    held = sum(strokes[case] for case in choose_stroke_validation(strokes, 0.2, 0, {"1"}, every_class))
    assert held.min() >= 4 and 36 <= held.sum() < 45 and (2 * held <= sum(strokes.values())).all()
    assert len(choose_stroke_validation(strokes, 0.2, 0, (), np.array([False, False, True]))) <= 4
    assert not choose_stroke_validation(strokes, 0.2, 0, (), ~every_class)
    assert not choose_stroke_validation(dict(list(strokes.items())[:10]), 0.2, 0, (), every_class)


def test_a_study_of_strokes_is_drafted_planned_and_checked(tmp_path):
    for case in range(5):
        Image.fromarray(noise((200, 100), case)).save(tmp_path / f"{case}.png")
        marks = [
            mark(name, line(x, x + 50, y), 6)
            for y in range(10, 100, 20)
            for name, x in (("Tumor", 10), ("Stroma", 120))
        ]
        MarkStore(tmp_path / "study.marks").change(Slide.open(tmp_path / f"{case}.png", 1), marks)
    dabs = [feature(shapely.Point(x, 9), "Tumor", metadata={WIDTH: "4"}) for x in (9, 99)]
    geojson(tmp_path / "0.geojson", [*dabs, feature(line(10, 90), "Stroma")])
    draft = fewslide.init(tmp_path, slide_mpp=1)
    assert draft.annotated == 1 and not any("marks" in note for note in draft.notes)

    study = load_study(draft.study, {"training.tile": 32, "training.epochs": 200})
    plan = make_plan(study.settings, Cohort.read(study), Device.choose("cpu"))
    assert (
        study.settings.task == "segment"
        and len(plan.validation_cases) in (1, 2)
        and plan.training.steps == 1200
    )
    checkup = fewslide.check(draft.study, tmp_path / "out", method="supervised")
    assert checkup.classes["Tumor"]["Train strokes"] == 27 and checkup.labelled["1.png"]["Strokes"] == 10
