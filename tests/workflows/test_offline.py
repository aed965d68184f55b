"""Training and prediction need no network."""

import timm
from helpers import BRIEF
from safetensors.torch import save_file

import fewslide
from fewslide.models.named_encoders import ENCODERS, Named


def test_no_connection_is_opened_once_the_weights_are_local(
    tumour_study, tmp_path, monkeypatch, no_connections
):
    """The weights lie in the hub's cache, as after a first download."""
    repository = tmp_path / "hub/models--lab--tiny"
    for folder in ("refs", "snapshots/0"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("0")
    save_file(timm.create_model("test_resnet").state_dict(), repository / "snapshots/0/model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setitem(ENCODERS, "tiny", Named("lab/tiny", "test_resnet", "MIT"))
    settings = BRIEF | {"encoder": "tiny", "network.encoder": "tiny", "network.pretrained": True}
    result = fewslide.train(tumour_study, tmp_path / "run", method="swarm", settings=settings)
    rows = fewslide.predict(result.model, tumour_study.parent / "slides/test-solid-2.tif", tmp_path / "out")
    assert rows[0]["tissue mm2"] > 0
