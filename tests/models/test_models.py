"""One contract for every network, and the loading of encoders."""

import json

import pytest
import timm
import torch
from helpers import config
from safetensors.torch import save_file

from fewslide import InputError
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.encoders import ENCODERS, Encoder, EncoderSpec, build_encoder
from fewslide.models.features import Embedder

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
    assert len(before) == 2 and all(map(torch.equal, before, after))
    assert before[0].shape == (2, 64, 96) if task == "segment" else before[0].shape[1] == 6


def test_a_damaged_or_newer_model_is_named(tmp_path):
    blank_model(config()).save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="Upgrade fewslide"):
        load_model(tmp_path)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_a_local_folder_loads_as_encoder_and_as_embedder(tmp_path, architecture):
    source = timm.create_model(architecture).eval()
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture}))
    encoder, images = Encoder.find(str(tmp_path)), torch.rand(1, 3, 160, 160)
    assert str(tmp_path) not in encoder.spec.model_dump_json()
    embedder, features = Embedder(encoder.spec).eval(), build_encoder(encoder.spec, features_only=True).eval()
    encoder.load_into(embedder.encoder)
    encoder.load_into(features)
    pooled = source.forward_head(source.forward_features(images), pre_logits=True)
    assert torch.allclose(embedder.encoder(images), pooled, atol=1e-5)
    assert torch.allclose(
        features(images)[-1], source.forward_intermediates(images, intermediates_only=True)[-1], atol=1e-5
    )


@pytest.mark.parametrize(("name", "width", "millions"), [("uni", 1024, 303), ("prov-gigapath", 1536, 1135)])
def test_gated_encoders_have_their_published_size(name, width, millions):
    with torch.device("meta"):
        embedder = Embedder(Encoder.find(name, pretrained=False).spec)
        assert embedder(torch.zeros(1, 3, 224, 224)).shape == (1, width)
    assert round(sum(parameter.numel() for parameter in embedder.parameters()) / 1e6) == millions


def test_coco_weights_are_loaded_but_for_the_classes(tmp_path, monkeypatch):
    yolo = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    stand_in, ours = (yolo.YoloDetector("yolov8n", classes).yolo for classes in (80, 2))
    (tmp_path / "checkpoints").mkdir()
    torch.save({"model": stand_in}, tmp_path / "checkpoints/yolov8n.pt")
    ours.load(yolo.coco_weights("yolov8n"))
    assert torch.equal(ours.model[4].cv1.conv.weight, stand_in.model[4].cv1.conv.weight)


def test_a_gated_encoder_says_how_to_go_on(monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=f"{ENCODERS['uni'].repository}.*hf auth login.*encoder=dinov2-s"):
        Encoder.find("uni")
    with pytest.raises(InputError, match="Did you mean 'dinov2-s'"):
        Encoder.find("dinov2s")
