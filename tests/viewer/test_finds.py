import io
from unittest.mock import patch

import numpy as np
import pytest
import shapely
from helpers import config
from made_predictions import areas, drawn, objects, stained, study_of, write_predictions
from PIL import Image

from fewslide.annotations.conventions import REGION, REJECTED
from fewslide.annotations.marks import Mark
from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import blank_model
from fewslide.inference.predictor import Predictor
from fewslide.loading.study import load_study
from fewslide.progress import track
from fewslide.study.marks import MarkStore
from fewslide.tasks import TASKS
from fewslide.viewer.finds.candidates import best_objects
from fewslide.viewer.finds.search import NO_DETECTOR, NO_SOURCE, Finds

RARE = 'rare "ß"'
CLASSES = ["common", RARE]
FOUND = {
    "a": objects((1, 50, 50, 0.9), (1, 100, 50, 0.4), (0, 150, 50, 0.95), (0, 50, 100, 0.5)),
    "b": objects((1, 60, 60, 0.7), (1, 160, 60, 0.8), (0, 60, 100, 0.6), (0, 160, 100, 0.7)),
    "test": objects((1, 70, 70, 0.99)),
    "empty": objects(),
}


@pytest.fixture
def study(tmp_path):
    slides = {name: stained(tmp_path / f"{name}.tif", (256, 128)) for name in FOUND}
    write_predictions(tmp_path / "found", "detect", CLASSES, {slides[name]: FOUND[name] for name in FOUND})
    drawn(tmp_path / "b.geojson", (f"Region*: {RARE}", 0, 0, 128, 128), (REJECTED, 155, 95, 165, 105))
    table = "slide,annotations,split\nb.tif,b.geojson,\na.tif,,\ntest.tif,,test\nempty.tif,,"
    return load_study(study_of(tmp_path, table, f'task = "detect"\nmpp = 2\nclasses = {CLASSES}'))


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    blank_model(config("detect", CLASSES, mpp=2.0, confidence=0.5)).save(tmp_path / "model")
    return tmp_path / "model"


def searched(study, **options):
    finds = Finds(study.rows, study.folder / "cache", **options)
    finds.start()
    finds.wait()
    return finds


def places(gallery):
    return [tuple(shapely.get_coordinates(find.outline.centroid)[0].round()) for find in gallery]


def test_predictions_give_a_class_first_and_then_the_unsure_objects_of_others(study):
    finds = searched(study, predictions=study.folder / "found")
    gallery = finds.gallery(RARE)
    assert [find.confidence for find in gallery] == [0.9, 0.8, 0.7, 0.4, None, None, None, None]
    assert places(gallery[4:5]) == [(50, 100)]
    assert gallery[4].counted_as == "common"
    assert finds.gallery(RARE, "doubtful", 1) == [gallery[3]]
    assert finds.gallery("unknown") == []
    assert (finds.state().done, finds.state().total, finds.state().skipped) == (3, 3, ())
    assert searched(study, predictions=study.folder / "found").gallery(RARE) == gallery

    picture = np.asarray(Image.open(io.BytesIO(gallery[0].crop(100)))).astype(int)
    rows, columns = np.nonzero(picture[..., 1] > picture[..., 0])
    assert picture.shape == (100, 100, 3)
    assert np.allclose([rows.min(), columns.min(), rows.max(), columns.max()], [36, 36, 63, 63], atol=2)


def test_answers_become_marks_that_train_reads_and_are_not_asked_again(study):
    store = MarkStore.of_study(study.folder)
    finds = searched(study, predictions=study.folder / "found", marks_of=lambda row: store.read(row.slide))
    first, second, _, fourth, *_ = before = finds.gallery(RARE)
    store.change(first.row.slide, [first.mark("common"), fourth.mark(REJECTED)])
    store.change(second.row.slide, [Mark(second.id, REGION, shapely.box(128, 0, 256, 128))])
    assert places(finds.gallery(RARE)) == [(60, 60), (50, 100), (60, 100), (150, 50)]
    labels = next(sample.labels for sample in Cohort.read(study).annotated if sample.row == first.row)
    assert (labels.boxes.xyxy.tolist(), labels.boxes.classes.tolist()) == ([[45, 45, 55, 55]], [0])
    assert finds.find(first.id) == first
    store.change(first.row.slide, remove=[first.id])
    assert finds.gallery(RARE)[0] == before[0]


def test_the_users_annotations_answer_only_what_they_say(study):
    def labels_of(row):
        return row.annotations and TASKS["detect"].labels.read_labels(row, study.settings, [])

    finds = searched(study, predictions=study.folder / "found", labels_of=labels_of, classes=CLASSES)
    rare, common = (places(f for f in finds.gallery(name) if f.row.annotations) for name in (RARE, "common"))
    assert rare == [(160, 60)]
    assert set(common) == {(160, 60), (60, 60), (60, 100)}


def test_a_model_gives_runners_up_and_is_asked_once_for_each_slide(study, model):
    low = objects((0, 50, 50, 0.6), (1, 50, 50, 0.3), (1, 90, 50, 0.1), (1, 130, 50, 0.95))
    with patch.object(Predictor, "predict", side_effect=[low, objects(), objects()]) as predict:
        gallery = searched(study, model=model).gallery(RARE)
        again = searched(study, model=model, predictions=study.folder / "found")
    assert [call.args[0].path.stem for call in predict.call_args_list] == ["a", "empty", "b"]
    assert [(f.confidence, f.counted_as) for f in gallery] == [(0.95, RARE), (0.3, "common"), (0.1, None)]
    assert again.gallery(RARE) == gallery
    assert places(again.gallery(RARE, "doubtful")) == [(50, 50), (90, 50), (130, 50)]


def test_closing_stops_a_model_within_a_slide(study, model):
    finds = Finds(study.rows, study.folder / "cache", model=model)
    with patch.object(Predictor, "predict", side_effect=lambda *_: sum(track(range(10**12), "windows"))):
        finds.start()
        while not finds.state().slide_share:
            finds._thread.join(0.01)
        finds.close()
    assert (finds.state().searching, finds.state().done, finds.state().unavailable) == (False, 0, None)


def test_without_a_detectors_finds_the_state_says_why(study):
    row = study.rows[0]
    outlined = write_predictions(
        study.folder / "areas", "segment", ["A"], {row.slide: areas((0, 0, 0, 9, 9))}
    )
    assert searched(study).state().unavailable == NO_SOURCE
    assert searched(study, predictions=outlined).state().unavailable == NO_DETECTOR
    assert "holds no model.json" in searched(study, model=outlined).state().unavailable
    (study.folder / "found" / "b.geojson").write_text("{}")
    (study.folder / "found" / "empty.geojson").unlink()
    finds = searched(study, predictions=study.folder / "found")
    assert [message.split(":")[0] for message in finds.state().skipped] == ["empty.tif", "b.tif"]
    assert len(finds.gallery(RARE)) == 4


def test_only_the_best_of_each_class_and_order_are_kept():
    scores = np.array([[0.99, 0], [0.9, 0], [0.51, 0], [0.2, 0], [0, 0.1], [0, 0]])
    assert best_objects(scores, 0.5, 1).tolist() == [0, 2, 4]
