"""`fewslide download`, with a folder standing in for Hugging Face."""

import shutil

import pytest
import timm
import torch
from helpers import BRIEF
from safetensors.torch import save_file
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.models.named_encoders import ENCODERS, Named

STAND_INS = {"encoder": "frozen", "network.encoder": "tuned", "network.pretrained": True}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder that downloads come from. The machine's own cache is empty."""
    folder = tmp_path / "hub"
    for name in ("frozen", "tuned"):
        (folder / "lab" / name).mkdir(parents=True)
    torch.save(timm.create_model("test_vit").state_dict(), folder / "lab/frozen/pytorch_model.bin")
    save_file(timm.create_model("test_resnet").state_dict(), folder / "lab/tuned/model.safetensors")
    monkeypatch.setitem(ENCODERS, "frozen", Named("lab/frozen", "test_vit", "MIT", True, "pytorch_model.bin"))
    monkeypatch.setitem(ENCODERS, "tuned", Named("lab/tuned", "test_resnet", "MIT"))
    monkeypatch.delenv("FEWSLIDE_WEIGHTS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda repository, name: (folder / repository / name).resolve(True)
    )
    return folder


@pytest.fixture
def study(tmp_path):
    """A study without its slides."""
    path = tmp_path / "study.toml"
    path.write_text(
        'task = "segment"\nslides = "slides.csv"\nmpp = 1\nclasses = ["Tumor", "Stroma"]\n'
        'encoder = "frozen"\nnetwork.encoder = "tuned"\n'
    )
    return path


def names(downloads):
    return [weights.name for weights in downloads.weights]


def test_a_machine_without_a_network_trains_from_the_carried_folder(
    hub, study, tumour_study, tmp_path, monkeypatch
):
    result = CliRunner().invoke(app, ["download", str(study), "--out", str(tmp_path / "stick")])
    assert result.exit_code == 0 and "FEWSLIDE_WEIGHTS" in result.output, result.output
    shutil.rmtree(hub)
    with pytest.raises(InputError, match=r"fewslide download.*FEWSLIDE_WEIGHTS"):
        fewslide.train(tumour_study, tmp_path / "run", method="swarm", settings=BRIEF | STAND_INS)
    monkeypatch.setenv("FEWSLIDE_WEIGHTS", str((tmp_path / "stick").rename(tmp_path / "carried")))
    trained = fewslide.train(tumour_study, tmp_path / "run", method="swarm", settings=BRIEF | STAND_INS)
    assert (trained.model / "weights.safetensors").is_file()


def test_only_what_the_method_needs_is_downloaded(hub, study):
    assert names(fewslide.download(study)) == ["tuned", "frozen"]
    assert names(fewslide.download(study.parent, method="supervised")) == ["tuned"]
    assert "no download" in str(fewslide.download(study, settings={"network.pretrained": False}))


def test_every_failure_is_listed_and_the_rest_is_kept(hub, study, tmp_path):
    with pytest.raises(InputError, match=r"(?s)MahmoodLab/UNI.*hf auth login.*inception_v3.*resnet50"):
        fewslide.download(study, tmp_path / "stick", everything=True, settings={"encoder": "uni"})
    assert (tmp_path / "stick/lab/tuned/model.safetensors").is_file()


def test_a_local_folder_is_pointed_out_and_a_changed_file_is_kept(hub, study, tmp_path):
    (hub / "lab/frozen/config.json").write_text('{"architecture": "test_vit"}')
    downloads = fewslide.download(study, tmp_path / "stick", settings={"encoder": "hub/lab/frozen"})
    assert "carry it with the study" in str(downloads) and not (tmp_path / "stick/lab/frozen").exists()
    assert fewslide.download(study, tmp_path / "stick").weights[0] == downloads.weights[0]
    downloads.weights[0].path.write_bytes(b"changed")
    with pytest.raises(InputError, match="edited since"):
        fewslide.download(study, tmp_path / "stick")


def test_yolos_weights_are_carried_too(hub, study, tmp_path, monkeypatch):
    yolo = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)

    def fetch(path):
        path.write_bytes(b"coco")
        return str(path)

    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "torch")
    monkeypatch.setattr(yolo, "attempt_download_asset", fetch)
    settings = {"task": "detect", "network.architecture": "yolov8n"}
    assert names(fewslide.download(study, tmp_path / "stick", settings=settings)) == ["yolov8n"]
    monkeypatch.setenv("FEWSLIDE_WEIGHTS", str(tmp_path / "stick"))
    assert yolo.coco_file("yolov8n") == tmp_path / "stick/yolov8n.pt"
