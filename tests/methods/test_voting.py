"""The detector of large objects."""

from unittest.mock import patch

import numpy as np
import pytest
import shapely
import torch
from helpers import TINY, read_shapes, short_curves

import fewslide
from fewslide.annotations.labels import Boxes
from fewslide.models.bundle import read_config
from fewslide.tasks.detection.objects import Objects
from fewslide.tasks.detection.votes import _elected
from fewslide.tasks.detection.voting_loss import _targets
from fewslide.tasks.samples import Tile

SETTINGS = TINY | {"auto.windows": 9, "training.steps": 40}


def test_each_object_gets_one_detection_from_10_to_320_px_though_its_votes_disagree():
    xyxy = np.array([[8.0, 8, 328, 328], [330, 20, 390, 70], [392, 20, 444, 70], [400, 400, 410, 410]])
    tile = Tile(np.zeros(0), np.zeros((448, 448), np.uint8), Boxes(xyxy, np.zeros(4, int), np.ones(4)), "")
    targets, rng = _targets(tile, 64, 1), np.random.default_rng(0)
    voting = targets.centrality > 0.05
    boxes, places = xyxy[targets.owner[voting]], (np.argwhere(voting)[:, ::-1] + 0.5) * 7
    boxes += rng.normal(0, 0.02, boxes.shape) * (boxes[:, [2]] - boxes[:, [0]])
    strays = (rng.random(len(boxes)) < 0.1) & (abs(targets.centrality[voting] - 0.5) < 0.3)
    boxes[strays] = np.tile(places[strays], 2) + np.array([-8, -8, 8, 8])
    count, objectness = len(boxes), torch.tensor(targets.centrality[voting]).double()
    votes = Objects(torch.tensor(boxes), objectness, torch.ones(count, 1), torch.zeros(count, 0))
    found = _elected(votes, torch.tensor(places), 49)
    assert sorted(found.boxes.tolist()) == [pytest.approx(box, abs=2) for box in xyxy.tolist()]
    assert (found.objectness > 0.6).all()


@pytest.fixture(scope="module", autouse=True)
def student_is_kept():
    """A network this small may get worse by chance, and there would then be no pseudo-labels."""
    with patch("fewslide.methods.auto.voting.recipe.MARGIN", 1):
        yield


@pytest.fixture(scope="module")
@short_curves()
def voting_run(kidney_study, tmp_path_factory):
    return fewslide.train(kidney_study, tmp_path_factory.mktemp("voting"), settings=SETTINGS)


def test_auto_chooses_it_for_large_objects_and_it_learns(voting_run):
    assert read_config(voting_run.model).architecture == voting_run.metrics["auto"]["detector"] == "voting"
    normal = voting_run.metrics["test"]["classes"]["Normal"]
    assert normal["ap50"] > 0.4 and normal["outline_iou"] > 0.6
    assert "Predicted and true counts" in voting_run.report.read_text()


def test_it_draws_outlines_with_their_size(voting_run, kidney_study, tmp_path):
    slide = kidney_study.parent / "slides/test-1.tif"
    fewslide.predict(voting_run.model, [slide], tmp_path)
    shapes, mpp = read_shapes(next(tmp_path.glob("*.geojson"))), read_config(voting_run.model).mpp / 2
    assert len(shapes) > 20
    for outline, properties in shapes:
        assert outline.area < 0.9 * shapely.envelope(outline).area
        assert properties["measurements"]["area µm²"] == pytest.approx(outline.area * mpp**2, rel=0.05)
        assert properties["measurements"]["diameter µm"] == pytest.approx(
            mpp * np.sqrt(outline.area * 4 / np.pi), rel=0.05
        )


def test_it_can_be_explained_and_exported(voting_run, kidney_study, tmp_path):
    assert fewslide.explain(voting_run.model, kidney_study, tmp_path, errors=1).results["places"]
    pytest.importorskip("onnx")
    fewslide.export(voting_run.model, tmp_path, side=224)
    assert (tmp_path / "model.onnx").stat().st_size


def test_its_pseudo_labels_can_be_reviewed(voting_run, kidney_study):
    assert fewslide.review(kidney_study, voting_run.model.parent, of="pseudo-labels", count=1).results[
        "items"
    ]
