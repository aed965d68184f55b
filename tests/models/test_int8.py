"""The frozen encoder in int8: how close it stays to fp32, and what must stay in fp32."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import config
from torch.nn import functional

from fewslide.inference.loading import blank_model
from fewslide.models import int8
from fewslide.models.bundle import OpinionSpec
from fewslide.models.device import Device
from fewslide.models.encoder_graph import encoder_graph
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.features import PatchFeatures, _int8_graphs
from fewslide.models.openvino import Graph, Setup, import_openvino, operators
from fewslide.models.tile_encoder import encode_tiles
from fewslide.tasks.detection.second_opinion import WithSecondOpinion
from fewslide.tasks.detection.voting_detector import VotingDetector

pytestmark = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="The int8 kernel is for x86 processors."
)
SHRUNK = {"embed_dim": 48, "depth": 3, "num_heads": 2, "img_size": 56, "init_values": 1.0}


def network(seed=0, architecture="vit_small_patch14_dinov2"):
    torch.manual_seed(seed)
    return PatchFeatures(EncoderSpec(architecture=architecture, arguments=SHRUNK)).eval()


@pytest.fixture
def image(monkeypatch):
    monkeypatch.delenv("FEWSLIDE_FP32", raising=False)
    with torch.no_grad():
        yield torch.rand(3, 84, 448, generator=torch.Generator().manual_seed(0))


def applied(linear, tokens, weight, bias):
    """What a layer of `int8` makes of (N, in) tokens."""
    given = operators.parameter([1, tokens.shape[1], -1, 1], np.float32)
    graph = Graph(import_openvino().Model([linear(given, weight, bias)], [given]))
    return graph.run(tokens.T[None, :, :, None], Setup(Device("cpu", False), 1))[0, :, :, 0].T


@pytest.mark.parametrize("linear", [int8.linear, int8.linear_after_gelu])
@pytest.mark.parametrize("width", [63, 64])
def test_a_layer_does_not_saturate_on_large_weights_of_one_sign_nor_fail_on_a_flat_token(linear, width):
    weight, bias = np.random.default_rng(0).uniform(0.9, 1, (32, width)).astype("f"), np.ones(32, "f")
    tokens = np.ones((4, width), "f")
    weight[0], tokens[0, 0], tokens[1], tokens[2] = 0, -0.1, 0, int8.GELU_FLOOR
    found = applied(linear, tokens, weight, bias)
    np.testing.assert_allclose(found, tokens @ weight.T + bias, rtol=0.01, atol=1e-6)


def test_a_channel_that_the_norm_enlarges_costs_the_others_less_precision():
    rng, gain, zeros = np.random.default_rng(0), np.float32([50] + [1] * 63), np.zeros(64, "f")
    tokens, weight = rng.standard_normal((100, 64), "f") * gain, rng.standard_normal((64, 64), "f") / gain
    smoothed, plain = (
        (applied(int8.linear, tokens * factors, weight / factors, zeros) - tokens @ weight.T).std()
        for factors in (int8.smoothing(gain, zeros, weight), 1)
    )
    assert smoothed < plain / 3


def test_the_graph_in_fp32_is_the_encoder_at_any_size(image):
    features = network()
    for parameter in features.parameters():  # Or biases, gains and positions would hardly count.
        parameter += 0.1 * torch.randn_like(parameter)
    graph = Graph(encoder_graph(features, in_int8=False))
    for tile in image[:, :28, :42], image[:, :, :154]:
        found = encode_tiles(graph, [tile.permute(1, 2, 0).numpy()])[0]
        np.testing.assert_allclose(found, features(tile, exact=True).permute(1, 2, 0), atol=2e-3)


def test_int8_is_close_to_fp32_and_a_tile_is_the_same_in_any_batch_or_thread(image):
    features = network()
    with ThreadPoolExecutor(2) as pool:
        halves = list(pool.map(torch.inference_mode()(features), image.chunk(2, dim=2)))
    whole, exact = features(image), features(image, exact=True)
    assert torch.equal(torch.cat(halves, 2), whole) and not torch.equal(whole, exact)
    assert functional.cosine_similarity(whole, exact, dim=0).min() > 0.9999


def test_the_environment_gradients_and_other_encoders_do_without_int8(image, monkeypatch):
    features, other = network(), network(architecture="vit_small_patch16_224")
    assert torch.equal(other(image), other(image, exact=True))
    assert features.uses_int8("cpu") and not features.uses_int8("cuda")
    with torch.enable_grad():
        assert torch.autograd.grad(features(image.requires_grad_()).sum(), image)[0].any()
    monkeypatch.setenv("FEWSLIDE_FP32", "1")
    assert torch.equal(features(image), features(image, exact=True))


def test_weights_stay_in_fp32_and_copies_and_loaded_weights_are_quantised_anew(image):
    features, other = network(), network(seed=1)
    state, grid = copy.deepcopy(features.state_dict()), features(image)
    torch.testing.assert_close(features.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(pickle.loads(pickle.dumps(features))(image), grid)
    features.load_state_dict(other.state_dict())
    assert torch.equal(features(image), other(image))


def test_the_outputs_for_export_are_in_fp32(image):
    features, sizes = network(), {"log_sizes": [3.0, 3.0], "log_spreads": [0.2, 0.2]}
    light = blank_model(config("detect")).network
    spec = OpinionSpec(encoder=config().encoder, share=0.5, counts=[9, 9], **sizes)
    for detector in (VotingDetector(features, 2, 0), WithSecondOpinion(light, features, spec)):
        images = image[None, :, :64, :64]
        found = detector.eval().dense(images)
        with torch.enable_grad():
            torch.testing.assert_close(found, detector.dense(images), rtol=1e-5, atol=1e-5)
        assert features.encoder not in _int8_graphs
