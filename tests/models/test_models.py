"""One contract for every network."""

import pytest
import torch
from helpers import config

from fewslide import InputError
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.encoder_spec import EncoderSpec

KINDS = [
    ("segment", "light", "test_resnet"),
    ("segment", "light", "test_vit"),
    ("segment", "unet++", "test_resnet"),
    ("detect", "light", "test_efficientnet"),
    ("detect", "light", "test_vit"),
    ("detect", "yolov8n", "yolov8n"),
]


@pytest.mark.parametrize(("task", "architecture", "encoder"), KINDS)
def test_a_saved_model_gives_the_same_output(tmp_path, task, architecture, encoder):
    if architecture.startswith("yolo"):
        pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    model = blank_model(config(task, architecture=architecture, encoder=EncoderSpec(architecture=encoder)))
    model.save(tmp_path)
    images = torch.rand(2, 3, 64, 96)
    with torch.inference_mode():
        before, after = (m.network.eval().infer(images, 0) for m in (model, load_model(tmp_path)))
    assert len(before) == 2 and all(map(torch.equal, before, after, strict=True))
    assert before[0].shape == (2, 64, 96) if task == "segment" else before[0].shape[1] == 6


def test_a_damaged_or_newer_model_is_named(tmp_path):
    blank_model(config()).save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade fewslide"):
        load_model(tmp_path)


def test_coco_weights_are_loaded_but_for_the_classes(tmp_path, monkeypatch):
    yolo = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    stand_in, ours = (yolo.YoloDetector("yolov8n", classes).yolo for classes in (80, 2))
    (tmp_path / "checkpoints").mkdir()
    torch.save({"model": stand_in}, tmp_path / "checkpoints/yolov8n.pt")
    ours.load(yolo.coco_weights("yolov8n"))
    assert torch.equal(ours.model[4].cv1.conv.weight, stand_in.model[4].cv1.conv.weight)
