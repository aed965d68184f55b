"""Marks for detection that say no more than they know, and masks as objects."""

import numpy as np
import pytest
import shapely
import torch
from helpers import config, feature, geojson, noise, read_one, write_study
from PIL import Image

from fewslide import InputError
from fewslide.annotations.labels import Boxes, Labels
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide
from fewslide.stages.cache import Stages
from fewslide.tasks.detection import scores, training, voting_loss
from fewslide.tasks.detection.objects import Maps
from fewslide.tasks.samples import Tile

TUMOR, REJECTED = shapely.box(10, 10, 30, 30), shapely.box(60, 10, 80, 30)
LEFT, RIGHT = shapely.box(0, 0, 120, 100), shapely.box(100, 0, 200, 100)


def read(folder, features, extra=""):
    geojson(folder / "a.geojson", [feature(shape, name) for shape, name in features])
    return read_one(folder, "a.geojson", "detect", extra)[0]


def pixels(labels):
    return labels.area.read(1, Window(0, 0, 200, 100))


@pytest.mark.parametrize("name", ["Rejected*", "rejected", "Rejected*: Tumor"])
@pytest.mark.parametrize("extra", ["", "complete = true"])
def test_a_rejected_object_is_background_and_nothing_is_said_of_the_rest(tmp_path, name, extra):
    labels = read(tmp_path, [(TUMOR, "Tumor"), (REJECTED, name)], extra)
    assert labels.boxes.xyxy.tolist() == [[10, 10, 30, 30]] and labels.is_scattered
    assert pixels(labels)[20, 70] == 0 and (pixels(labels) != UNLABELLED).sum() == 800


def test_a_slide_may_have_rejected_objects_alone(tmp_path):
    assert (pixels(read(tmp_path, [(REJECTED, "Rejected*")])) == 0).sum() == 400


def test_a_region_is_complete_for_the_classes_that_it_names(tmp_path):
    labels = read(tmp_path, [(LEFT, "Region*: Tumor"), (RIGHT, "Region*: stroma"), (TUMOR, "Tumor")])
    known = labels.complete_classes[pixels(labels)[50, [50, 110, 150]]]
    assert known.tolist() == [[True, False], [True, True], [False, True]]


def test_a_region_that_names_a_class_and_a_stranger_is_refused(tmp_path):
    with pytest.raises(InputError, match="no class of the study"):
        read(tmp_path, [(LEFT, "Region*: Tumor, Strooma"), (TUMOR, "Tumor")])


def test_only_the_complete_classes_are_scored(tmp_path):
    truth = read(tmp_path, [(LEFT, "Region*: Tumor"), (TUMOR, "Tumor")])
    xyxy = np.array([[10.0, 10, 30, 30], [50, 50, 70, 70], [80, 50, 100, 70]])
    found = Labels(truth.area, Boxes(xyxy, np.array([0, 0, 1]), np.array([0.9, 0.8, 0.7])))
    state = scores.compare(truth, found, Slide.open(tmp_path / "a.png", 1).at(1), config("detect"))
    assert state.scores_at(0.5)["predicted_count"].tolist() == [2, 0]


@pytest.mark.parametrize("loss", [training.loss, voting_loss.loss])
def test_only_the_complete_classes_are_taught_as_absent(loss):
    complete_classes = np.tile([True, False], (256, 1))
    tile = Tile(noise((32, 32)), np.ones((32, 32), np.uint8), Boxes(), "", True, complete_classes)

    def cost_of_finding(class_logits):
        maps = torch.tensor([5.0, 0, 0, 0, 0, *class_logits]).expand(1, 8, 8, 7)
        return float(loss(Maps(maps, (32, 32), 32, 2).cells(), [tile], torch.ones(2)))

    assert cost_of_finding([9, 0]) > 10 and cost_of_finding([0, 9]) < 1e-3


def test_slides_with_single_marks_still_count_as_unannotated_and_never_validate(tmp_path):
    rows = ["slide,annotations,case,mpp,complete"]
    for index, complete in enumerate(["yes", "yes", "no", "no", "no", "no"]):
        Image.fromarray(noise((200, 100), index)).save(tmp_path / f"{index}.png")
        geojson(tmp_path / f"{index}.geojson", [feature(TUMOR, "Tumor")])
        rows.append(f"{index}.png,{index}.geojson,{index},1,{complete}")
    study = load_study(write_study(tmp_path, "\n".join(rows), "detect", "validation_share = 0.5"))
    run = start_run(study, Cohort.read(study), Stages(tmp_path / "stages"))
    assert run.plan.validation_cases in (["0"], ["1"])
    assert [row.case for row in run.unannotated] == list("2345") and len(run.annotated) == 5


@pytest.mark.parametrize(
    ("values", "extra"), [((1, 2), ""), ((7, 9), '[aliases]\n7 = "Tumor"\n9 = "Stroma"')]
)
def test_a_mask_gives_an_outlined_object_for_each_connected_area(tmp_path, values, extra):
    y, x = np.mgrid[:100, :200] + 0.5
    discs = [np.hypot(x - centre, y - 50) < 20 for centre in (30, 90, 150)]
    mask = (values[0] * (discs[0] | discs[1]) + values[1] * discs[2]).astype(np.uint8)
    mask[2, 2] = values[0]
    Image.fromarray(mask).save(tmp_path / "mask.png")
    labels = read_one(tmp_path, "mask.png", "detect", extra)[0]
    assert labels.boxes.classes.tolist() == [0, 0, 1] and not pixels(labels).any()
    assert shapely.area(labels.boxes.polygons) == pytest.approx([np.pi * 400] * 3, rel=0.05)
