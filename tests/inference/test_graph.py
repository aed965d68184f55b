"""The default segmenter as a cached graph, which a CPU runs without PyTorch."""

import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import config, noise, pyramid
from torch.optim.swa_utils import update_bn

from fewslide import InputError
from fewslide.inference import compiled, graph, loading
from fewslide.inference.graph import GraphModel, GraphRunner
from fewslide.inference.loading import blank_model
from fewslide.inference.predictor import Predictor
from fewslide.models import device, graph_cache
from fewslide.models.bundle import WEIGHTS
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.slides.tissue import find_tissue

FP32 = Device("cpu", False, 2)
DEFAULT = config(encoder=EncoderSpec(architecture="efficientnet_b0"), window=128, overlap=32)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A model's folder, its graph as it came from the conversion that filled the cache, and the model."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("model"), blank_model(DEFAULT)
    update_bn([FP32.images(noise((160, 128))[None])], model.network)  # Or the scores would hardly vary.
    model.save(folder)
    return folder, GraphModel.open(folder), model


@pytest.fixture
def conversions(converted, monkeypatch, tmp_path):
    """Counts the conversions into an empty cache."""
    monkeypatch.setenv(graph_cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(
        compiled, "graphs_of", Mock(return_value={"scores": converted[1].graphs["scores"].model})
    )
    monkeypatch.setattr(loading, "load_model", Mock(return_value=converted[2]))
    return compiled.graphs_of


def scores(model, *sizes):
    with GraphRunner(model, FP32).running([], 0) as (infer, _):
        return [infer(noise(size)[None])[0] for size in sizes]


def test_the_graph_gives_the_networks_scores_at_any_size_whatever_came_before(converted):
    folder, cold, model = converted
    sizes, network = [(32, 32), (160, 64), (64, 96)], model.network.eval()
    first, warm = scores(cold, *sizes), scores(GraphModel.open(folder), *reversed(sizes))
    for size, found, again in zip(sizes, first, reversed(warm), strict=True):
        own = network.infer(FP32.images(noise(size)[None]), 0)[0].detach()
        np.testing.assert_allclose(found, own, atol=1e-4)
        assert np.array_equal(found, again) and found[0].std() > 1e-3


def test_a_slide_in_streams_gets_the_networks_classes(converted, tmp_path):
    slide = pyramid(tmp_path / "a.tif", noise((320, 160)))
    fast, plain = (
        Predictor(model, FP32).predict(slide, find_tissue(slide, False)).area.read(1, slide.at(1).whole)
        for model in converted[1:]
    )
    assert len(np.unique(plain)) == 2 and (fast == plain).mean() > 0.999


def test_with_a_cached_graph_predict_loads_neither_pytorch_nor_telemetry(converted, tmp_path):
    pyramid(tmp_path / "a.tif", noise((100, 70)))
    program = (
        "import sys, fewslide; fewslide.predict(*sys.argv[1:], device='cpu');"
        "assert 'torch' not in sys.modules and sys.modules['openvino_telemetry'] is None"
    )
    paths = converted[0], tmp_path / "a.tif", tmp_path / "out"
    subprocess.run([sys.executable, "-c", program, *paths], check=True)
    assert (tmp_path / "out/a.geojson").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: data[:-9000] + data[-8000:], None])
def test_a_damaged_graph_is_made_again(converted, conversions, tmp_path, damage):
    GraphModel.open(converted[0])
    [file] = (tmp_path / "cache/graphs").iterdir()
    data = bytearray(file.read_bytes())
    data[-9000] ^= 1
    file.write_bytes(damage(data) if damage else data)
    assert GraphModel.open(converted[0]) and GraphModel.open(converted[0])
    assert conversions.call_count == 2


def test_a_cache_that_cannot_be_written_only_costs_time(converted, conversions, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert GraphModel.open(converted[0]) and GraphModel.open(converted[0])
    assert conversions.call_count == 2


def test_a_copy_shares_a_graph_but_other_weights_and_releases_do_not(
    converted, conversions, tmp_path, monkeypatch
):
    copy = shutil.copytree(converted[0], tmp_path / "copy")
    assert GraphModel.open(converted[0]) and GraphModel.open(copy) and conversions.call_count == 1
    (copy / WEIGHTS).write_bytes(b"other weights")
    assert GraphModel.open(copy) and conversions.call_count == 2
    monkeypatch.setattr(graph, "VERSION", "99")
    assert GraphModel.open(copy) and conversions.call_count == 3


def test_the_graph_used_longest_ago_makes_room(converted, conversions, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_cache, "MAX_MODELS", 2)
    for time, key in enumerate("ab"):
        graph_cache.cache_graphs(key, conversions())
        os.utime(tmp_path / f"cache/graphs/{key}.graph.zip", (time, time))
    assert graph_cache.cached_graphs("a")
    graph_cache.cache_graphs("c", conversions())
    assert [key for key in "abc" if graph_cache.cached_graphs(key)] == ["a", "c"]


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(b"damaged")])
def test_spoilt_weights_are_refused_though_their_graph_is_cached(converted, tmp_path, spoil):
    spoil(shutil.copytree(converted[0], tmp_path / "copy") / WEIGHTS)
    with pytest.raises(InputError, match="missing, damaged"):
        Predictor.open(tmp_path / "copy", "cpu")


def test_pytorch_runs_a_network_that_openvino_cannot_convert(converted, conversions):
    conversions.return_value = None
    assert not isinstance(Predictor.open(converted[0], "cpu")._runner, GraphRunner)


@pytest.mark.parametrize("driver", ["nvidiactl", "kfd", "dxg", "libcuda.so.1", "null"])
def test_pytorch_is_asked_for_a_gpu_wherever_there_is_a_driver(driver, tmp_path, monkeypatch):
    (tmp_path / driver).touch()
    monkeypatch.setattr(device, "sys", Mock(platform="linux", modules={}))
    monkeypatch.setattr(device, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(device, "_can_load", lambda library: library == driver)
    monkeypatch.setattr(device, "resolve_device", lambda _: "cuda")
    assert device.is_cpu("auto") == (driver == "null")
    assert device.is_cpu("cpu") and not device.is_cpu("cuda")
