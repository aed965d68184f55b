"""The default detectors as graphs, which give the rows that their networks give."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import config, noise, pyramid
from torch.optim.swa_utils import update_bn

from fewslide.inference.graph import GraphModel, GraphRunner, runs_as_graph
from fewslide.inference.loading import blank_model
from fewslide.models.bundle import OpinionSpec
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.named_encoders import ENCODERS
from fewslide.models.tile_encoder import TILE, WindowEncoder
from fewslide.tasks.detection.settings import COMPACT_ENCODER

FP32 = Device("cpu", False, 2)
SHRUNK = {"embed_dim": 32, "depth": 3, "num_heads": 2, "img_size": 56, "init_values": 1.0}
SPECS = {
    "compact": EncoderSpec(architecture=ENCODERS[COMPACT_ENCODER].architecture),
    "voting": EncoderSpec(architecture="vit_small_patch14_dinov2", arguments=SHRUNK),
}


@pytest.mark.parametrize("architecture", SPECS)
def test_the_graphs_give_the_networks_rows_without_pytorch(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSLIDE_FP32", "1")
    torch.manual_seed(0)
    changes = {"encoder": SPECS[architecture], "max_stride": 16, "outlines": True}
    settings = config("detect", architecture=architecture, **changes)
    model = blank_model(settings.model_copy(update={"class_shifts": [0.3] * len(settings.classes)}))
    pixels = noise((448, 224))[None]  # Whole tiles, since the graph would resize others in 8 bits.
    torch.nn.init.normal_(model.network.head.out.weight, std=0.05)
    torch.nn.init.zeros_(model.network.head.out.bias)
    update_bn([FP32.images(pixels)], model.network)
    model.save(tmp_path)
    own = model.network.eval().infer(FP32.images(pixels), 0.04)[0].detach().numpy()
    with GraphRunner(GraphModel.open(tmp_path), FP32).running([], 0.04) as (infer, _):
        [found] = infer(pixels)
    assert len(own) > 3 and abs(len(found) - len(own)) <= 0.02 * len(own)
    assert (np.abs(own[:50, None] - found).max(axis=2).min(axis=1) < 0.02).mean() > 0.95

    pyramid(tmp_path / "a.tif", noise((100, 70)))
    program = (
        "import sys, fewslide; fewslide.predict(*sys.argv[1:], device='cpu');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program, tmp_path, tmp_path / "a.tif", tmp_path / "out"], check=True
    )


def test_a_second_opinion_and_an_unknown_encoder_keep_a_detector_in_pytorch():
    plain = config("detect", architecture="compact", encoder=SPECS["compact"])
    opinion = OpinionSpec(encoder=SPECS["voting"], share=0.5, counts=[9], log_sizes=[3], log_spreads=[0.2])
    registers = SPECS["voting"].model_copy(update={"arguments": {"reg_tokens": 4}})
    assert runs_as_graph(plain) and not runs_as_graph(plain.model_copy(update={"second_opinion": opinion}))
    assert not runs_as_graph(config("detect", architecture="voting", encoder=registers))


def test_shared_tiles_and_plain_glass_are_encoded_once_but_a_faint_speck_is_not_glass():
    graph = Mock(run=Mock(side_effect=lambda tile, _: tile.mean(axis=(1, 2), keepdims=True)))
    pixels = np.random.default_rng(0).integers(236, 245, (TILE, 6 * TILE, 3), dtype=np.uint8)
    pixels[:, :TILE], pixels[:20, TILE : TILE + 20] = noise((TILE, TILE)), 220
    encoder = WindowEncoder(graph, lambda grid: grid, FP32)
    whole, part = encoder(pixels), encoder(pixels[:, : 2 * TILE])
    assert graph.run.call_count == 3 and np.array_equal(whole[:, :2], part)
    np.testing.assert_allclose(255 * whole[0, 2:], 240, rtol=1e-3)
