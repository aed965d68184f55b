"""`explain`, and Grad-CAM."""

import numpy as np
import pytest
import torch
from helpers import config, noise, read_shapes
from torch import nn
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.evidence.saliency import grad_cam
from fewslide.inference.loading import blank_model
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.tasks.segmentation.networks import Segmenter

CPU = Device("cpu", False)


class ByColour(Segmenter):
    """Its features are the colours, and its log odds of the second class are twice red less green."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Identity()

    def forward(self, images):
        red, green, _ = self.encoder(images).unbind(1)
        return torch.stack([green, 2 * red], 1)


def test_grad_cam_weighs_each_map_by_its_mean_gradient():
    picture = noise((64, 32))
    expected = np.maximum(2.0 * picture[..., 0] - picture[..., 1], 0)
    heat = grad_cam(Model(config(), ByColour()), picture, 1, (0, 0, 64, 32), CPU)
    np.testing.assert_allclose(heat, expected / expected.max(), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "architecture", "encoder"),
    [
        ("segment", "unet++", "test_resnet"),
        ("segment", "light", "test_vit"),
        ("detect", "yolov8n", "yolov8n"),
    ],
)
def test_every_architecture_can_be_explained(task, architecture, encoder):
    if architecture == "yolov8n":
        pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    torch.manual_seed(0)
    model = blank_model(config(task, architecture=architecture, encoder=EncoderSpec(architecture=encoder)))
    heats = [grad_cam(model, noise((96, 96)), index, (0, 0, 96, 96), CPU) for index in (0, 1)]
    assert heats[0].shape == (96, 96) and np.max(heats) == 1


def test_two_segmenters_stand_side_by_side(swarm_run, tumour_study, tmp_path, visit):
    other = next(
        p for p in swarm_run.model.parent.glob("stages/model-*") if "Fat" in (p / "model.json").read_text()
    )
    findings = fewslide.explain(
        swarm_run.model, tumour_study, tmp_path, against=other, errors=3, device="cpu"
    )
    places = findings.results["places"]
    assert sum(place["true"] != place["found"] for place in places) == 3
    assert all(place["slide"].startswith("slides/test") for place in places)
    assert f"{swarm_run.metrics['test']['mean']:.3f} for A" in findings.headline
    assert visit(findings.report).locator("img").count() == 6 * len(places)


def test_the_gallery_holds_a_detectors_misses(detector_run, kidney_study, tmp_path, visit):
    findings = fewslide.explain(detector_run.model, kidney_study, tmp_path, class_name="crescent", errors=4)
    places = findings.results["places"]
    assert places and all("Crescent" in (place["true"], place["found"]) for place in places)
    assert "The worst errors" in visit(findings.report).inner_text("body")


def test_a_detection_from_qupath_is_explained_by_its_place(detector_run, kidney_study, tmp_path):
    slide = next(kidney_study.parent.glob("slides/test-*.tif"))
    fewslide.predict(detector_run.model, slide, tmp_path / "found")
    shape, properties = read_shapes(tmp_path / "found" / f"{slide.stem}.geojson")[0]
    command = ["explain", str(detector_run.model), str(slide), "--out", str(tmp_path), "--at"]
    result = CliRunner().invoke(app, [*command, f"{shape.centroid.x},{shape.centroid.y}"])
    assert f"looked for {properties['classification']['name']}." in result.output
    for place, message in {"-5,9": "is not on", "here": "should be X,Y"}.items():
        result = CliRunner().invoke(app, [*command, place])
        assert result.exit_code == 2 and message in result.output


def test_models_of_other_classes_are_refused(swarm_run, detector_run, tumour_study, tmp_path):
    with pytest.raises(InputError, match="classes must agree"):
        fewslide.explain(swarm_run.model, tumour_study, tmp_path, against=detector_run.model)
