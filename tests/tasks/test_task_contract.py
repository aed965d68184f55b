"""What every task must do. A task inherits these tests by being in TASKS, and adds one line to EXAMPLES."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import config, feature, geojson, noise, write_study
from PIL import Image
from shapely import box

from fewslide import InputError
from fewslide.annotations.labels import Labels
from fewslide.inference.loading import blank_model
from fewslide.inference.predictor import Predictor
from fewslide.loading.settings import settings_from
from fewslide.loading.study import load_study
from fewslide.models.device import Device
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.config import flattened, overridden
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample, Tile

SIZE, CLASSES = (256, 128), ("Tumor", "Stroma")
EXAMPLES = {
    "segment": [box(0, 0, 128, 128), box(128, 0, 256, 128)],
    "detect": [box(20, 30, 60, 70), box(160, 50, 200, 90)],
}
"""For each task, a shape of each of CLASSES on a slide of SIZE."""


class Example(NamedTuple):
    """A study of one slide, whose annotation file can be written anew."""

    task: object
    study: object

    @property
    def view(self):
        return self.study.rows[0].slide.at(1)

    @property
    def config(self):
        return config(self.task.name, CLASSES)

    def read(self, features):
        (row,) = self.study.rows
        geojson(row.annotations, features)
        return self.task.labels.read_labels(row, self.study.settings, [])

    def labels(self, names=CLASSES):
        shapes = [feature(shape, name) for shape, name in zip(EXAMPLES[self.task.name], names, strict=True)]
        return self.read([*shapes, feature(box(0, 0, *SIZE), "Region*")])

    def compare(self, predicted):
        return self.task.scores.compare(self.labels(), predicted, self.view, self.config)

    def score(self, state):
        return self.task.scores.scores(state, self.config)[self.task.words.score].tolist()


@pytest.fixture(params=TASKS)
def example(request, tmp_path):
    name = request.param
    if name not in EXAMPLES:
        pytest.fail(f"The task {name!r} has no example. Add its shapes to EXAMPLES in {__file__}.")
    Image.fromarray(noise(SIZE)).save(tmp_path / "a.png")
    geojson(tmp_path / "a.geojson", [])
    study = write_study(tmp_path, "slide,annotations,case,mpp\na.png,a.geojson,1,1", name)
    return Example(TASKS[name], load_study(study))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("task", TASKS)
def test_stating_a_default_changes_nothing(task, preset):
    given = {"task": task, "preset": preset, "slides": "a.csv", "mpp": 1.0, "classes": ["A", "B"]}
    settings = settings_from(given)
    for key, value in flattened(settings.model_dump()).items():
        assert settings_from(overridden(given, {key: value})) == settings, key


def test_an_empty_export_is_unannotated(example):
    assert example.read([]) is None


def test_the_classes_are_counted_and_a_study_without_labels_is_refused(example):
    labels, view, settings = example.task.labels, example.view, example.study.settings
    ((*amounts, labelled),) = labels.class_counts(example.labels(), view, [view.whole], 2)
    assert amounts[0] == amounts[1] > 0 and labelled == 1
    labels.check_classes(np.array(amounts), settings)
    with pytest.raises(InputError):
        labels.check_classes(np.zeros(2), settings)


def test_the_truth_scores_one_and_swapped_classes_score_zero(example):
    assert example.score(example.compare(example.labels())) == pytest.approx([1, 1])
    assert example.score(example.compare(example.labels(CLASSES[::-1]))) == [0, 0]


def test_resampling_cases_equals_pooling_them(example):
    scores, wrong = example.task.scores, example.labels(CLASSES[::-1])
    wrong = replace(wrong, boxes=replace(wrong.boxes, scores=wrong.boxes.scores / 2))  # Ties have no order.
    right, wrong = example.compare(example.labels()), example.compare(wrong)
    pooled = scores.pool([right, wrong, wrong])
    assert 0 < min(example.score(pooled)) < 1
    assert scores.resampled([right, wrong], np.array([[1, 2]]))[0] == pytest.approx(example.score(pooled))
    assert json.loads(json.dumps(scores.details(pooled, example.config)))["confusion"]


def test_a_prediction_comes_back_from_qupath_as_the_same_labels(example):
    written = example.task.outputs.features(example.labels(), example.view, example.config, editable=True)
    features = [json.loads(text) for text in written]
    study = replace(example.study, rows=[replace(example.study.rows[0], corrected=True)])
    again = example._replace(study=study).read([*features, feature(box(0, 0, *SIZE), "Region*")])
    assert example.score(example.compare(again)) == pytest.approx([1, 1])


def test_the_summary_names_every_class(example):
    rows = example.task.outputs.summary_rows(example.labels(), example.view, example.config)
    columns = " ".join(json.loads(json.dumps(rows))[0])
    assert all(name in columns for name in CLASSES)


def test_labels_are_painted_on_a_copy_and_offer_a_crop_of_each_class(example):
    pictures, view, labels = example.task.pictures, example.view, example.labels()
    picture = view.read(view.whole)
    painted = pictures.painted(picture, 1, view.whole, labels, example.config.colours)
    assert (painted != picture).any() and np.array_equal(picture, noise(SIZE))
    assert pictures.crop_classes(labels, view, 2, 1).tolist() == [0, 1]
    for (window, _), shape in zip(
        pictures.crops(labels, view, [0, 1], 1), EXAMPLES[example.task.name], strict=True
    ):
        assert box(*window.level0(1)).covers(shape)


def test_training_lowers_the_loss_and_the_network_predicts_a_slide(example):
    torch.manual_seed(0)
    task, view, labels, model = example.task, example.view, example.labels(), blank_model(example.config)
    tile = Tile(view.read(view.whole), labels.area.read(1, view.whole), labels.boxes, "")
    images = torch.tensor(tile.image).permute(2, 0, 1)[None] / 255
    optimizer, losses = torch.optim.Adam(model.network.parameters(), 0.002), []
    for _ in range(8):
        losses.append(task.training.loss(model.network(images), [tile], torch.ones(2)))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]
    predicted = Predictor(model, Device("cpu", False)).predict(view.slide, labels.area, confidence=0.001)
    assert isinstance(predicted, Labels) and (predicted.area.read(1, view.whole) != UNLABELLED).all()
    assert all(0 <= score <= 1 for score in example.score(example.compare(predicted)))


def test_the_planned_windows_advance(example):
    samples = [Sample(example.study.rows[0], example.labels(), "")]
    sizes = example.task.training.sizes(samples, example.study.settings)
    assert 0 <= sizes.overlap < sizes.window and sizes.tile > 0 and sizes.min_steps > 0
