"""`export`: the ONNX graph, used as the docs describe it."""

import json
import os

import numpy as np
import pytest
import torch
from helpers import config
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.bundle import OpinionSpec
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

exporting = pytest.importorskip("fewslide.inference.onnx", exc_type=InputError)
onnx = pytest.importorskip("onnx")


def tissue(study, mpp, side):
    view = Slide.open(sorted(study.parent.glob("slides/test-*.tif"))[0]).at(mpp)
    return torch.tensor(view.read(Window(150, 60, side, side))).permute(2, 0, 1)[None] / 255


def outputs(path, image):
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    return exporting.onnxruntime.InferenceSession(path).run(None, {"image": image.contiguous().numpy()})


def test_a_segmenter_gives_the_same_classes_and_names_no_path(swarm_run, tumour_study, tmp_path):
    result = CliRunner().invoke(
        app, ["export", str(swarm_run.model), "--out", str(tmp_path), "--side", "256"]
    )
    assert result.exit_code == 0
    model, image, path = load_model(swarm_run.model), tissue(tumour_study, 1, 256), tmp_path / "model.onnx"
    own = model.network.infer(image, 0)[0].argmax(0).numpy()
    assert len(np.unique(own)) > 1 and (outputs(path, image)[0][0].argmax(0) == own).mean() > 0.999
    assert json.loads(onnx.load(path).metadata_props[0].value)["classes"] == model.config.classes
    assert b"site-packages" not in path.read_bytes() and b".py" not in path.read_bytes()
    with torch.no_grad():
        model.network.head.out.bias[0] += 1
    assert exporting.agreement_of(model, path, image) < exporting.MIN_AGREEMENT


def test_a_detector_with_a_second_opinion_gives_the_same_boxes(detector_run, kidney_study, tmp_path):
    plain = load_model(detector_run.model)
    spec = OpinionSpec(
        encoder=EncoderSpec(architecture="test_vit"),
        share=0.2,
        counts=[99, 9, 9, 9],
        log_sizes=[3, 4, 4, 4],
        log_spreads=[0] * 4,
    )
    torch.manual_seed(0)
    model = blank_model(plain.config.model_copy(update={"class_shifts": [], "second_opinion": spec}))
    model.network.detector = plain.network
    model.save(tmp_path)
    image = tissue(kidney_study, plain.config.mpp, 384)
    boxes, objectness, classes = (
        o[0] for o in outputs(fewslide.export(tmp_path, tmp_path / "out", side=384), image)
    )
    confidence = objectness * classes.max(axis=1)
    rows = np.column_stack([boxes, confidence, classes.argmax(axis=1)])[confidence >= 0.1]
    assert len(rows) > 1
    np.testing.assert_allclose(rows, model.network.eval().infer(image, 0.1)[0][:, :6].detach(), atol=0.01)


def test_a_side_that_the_networks_cannot_take_is_refused(tmp_path):
    blank_model(config()).save(tmp_path)
    with pytest.raises(InputError, match="multiple of 32"):
        fewslide.export(tmp_path, tmp_path / "out", side=100)


def test_an_untrained_segmenter_gives_the_same_scores(tmp_path):
    model, image = blank_model(config()), torch.rand(1, 3, 64, 64)
    model.save(tmp_path)
    (scores,) = outputs(fewslide.export(tmp_path, tmp_path / "out", side=64), image)
    np.testing.assert_allclose(scores, model.network.eval().dense(image)[0].detach(), atol=1e-4)
