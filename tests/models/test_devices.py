"""The choice of a device and of its precision, on imitated cards."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from fewslide import InputError
from fewslide.models import device
from fewslide.models.device import Device
from fewslide.stages import ray_cluster
from fewslide.stages.cluster import on_ray

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def plug_in(monkeypatch):
    def card(name, capability=(8, 0), targets=CUDA_13):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)

    device._note_once.cache_clear()
    return card


@pytest.mark.parametrize(
    ("capability", "targets", "chosen"),
    [
        ((6, 1), CUDA_13, "cpu"),
        ((7, 0), CUDA_13, "cpu"),
        ((7, 5), CUDA_13, "cuda"),
        ((8, 9), CUDA_13, "cuda"),
        ((12, 1), CUDA_13, "cuda"),
        ((12, 0), ["sm_80", "sm_90"], "cpu"),
        ((12, 0), ["sm_80", "sm_90", "compute_90"], "cuda"),
        ((6, 1), ["sm_90", "compute_90"], "cpu"),
        ((9, 0), ["sm_90a"], "cuda"),
        ((10, 3), ["sm_100a", "compute_100a"], "cpu"),
        ((10, 3), ["sm_100f"], "cuda"),
        ((12, 0), ["compute_100f"], "cpu"),
    ],
)
def test_auto_takes_a_card_only_if_pytorch_has_kernels_for_it(plug_in, capability, targets, chosen):
    plug_in("NVIDIA card", capability, targets)
    assert Device.choose("auto").name == chosen


@pytest.mark.parametrize(("card", "chosen"), [("gfx90a:sramecc+:xnack-", "cuda"), ("gfx803", "cpu")])
def test_the_same_holds_for_amd_cards(plug_in, monkeypatch, card, chosen):
    plug_in("AMD card", targets=["gfx90a", "gfx1100"])
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(gcnArchName=card))
    assert Device.choose("auto").name == chosen


def test_auto_says_once_why_it_uses_the_cpu_and_cuda_is_refused(plug_in, caplog):
    plug_in("NVIDIA GeForce GTX 1080", (6, 1))
    assert Device.choose("cpu").name == "cpu" and not caplog.messages
    assert Device.choose("auto") == Device.choose("auto") == Device.choose("cpu")
    (note,) = caplog.messages
    assert "the CPU is used" in note and "no kernels for the NVIDIA GeForce GTX 1080 (sm_61)" in note
    with pytest.raises(InputError, match=r"no kernels for the NVIDIA GeForce GTX 1080.*use the device 'cpu'"):
        Device.choose("cuda")


def test_a_cpu_build_of_pytorch_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(InputError, match="a build without CUDA"):
        Device.choose("cuda")


@pytest.mark.parametrize(("capability", "gpus", "at_once"), [((8, 0), 1, 1), ((6, 1), 0, 8)])
def test_a_local_ray_waits_for_a_card_only_if_it_is_of_use(
    plug_in, monkeypatch, tmp_path, capability, gpus, at_once
):
    plug_in("NVIDIA card", capability)
    node = {"Alive": True, "Resources": {"CPU": 8, "GPU": 1, "memory": 64e9}}
    monkeypatch.setitem(sys.modules, "ray", Mock(is_initialized=lambda: False, nodes=lambda: [node]))
    monkeypatch.setattr(ray_cluster, "_start", Mock())
    with ray_cluster.connected("local", tmp_path, "auto", 1) as cluster:
        needs, slots = cluster._needs(20)
    assert (needs["num_gpus"], slots) == (gpus, at_once)


def test_replicas_are_refused_on_windows(monkeypatch, tmp_path):
    monkeypatch.setattr("fewslide.stages.cluster.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="do not run on Windows"), on_ray("local", tmp_path, "cpu", 2):
        pass


@pytest.mark.parametrize(
    ("kind", "name", "mixed"),
    [
        ("cuda", "NVIDIA GeForce GTX 1650", False),
        ("cuda", "NVIDIA GeForce GTX 1660 Ti", False),
        ("cuda", "Quadro T2000", False),
        ("cuda", "NVIDIA GeForce RTX 4090", True),
        ("cpu", "", False),
    ],
)
def test_yolo_mixes_precision_where_ultralytics_would_and_downloads_nothing(
    plug_in, monkeypatch, kind, name, mixed
):
    yolo = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    from ultralytics.engine import trainer

    plug_in(name)
    monkeypatch.setattr("ultralytics.YOLO", test_model := Mock())
    model = SimpleNamespace(parameters=lambda: iter([SimpleNamespace(device=torch.device(kind))]))
    with yolo.kept_offline():
        assert trainer.check_amp(model) is mixed
    test_model.assert_not_called()
