"""Neither glass nor distant tissue in a window may change a place's class."""

import numpy as np
import pytest
import torch
from helpers import config, noise
from torch.optim.swa_utils import update_bn

from fewslide.inference.loading import blank_model
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.excitation import TissueExcite, local_means, tissue_weights

CPU = Device("cpu", False)


def on_glass(picture, margin, level=240):
    """The picture with a margin of slightly noisy glass below it and to its right."""
    shape = len(picture) + margin, picture.shape[1] + margin, 3
    slide = np.random.default_rng(0).integers(level - 2, level + 3, shape, dtype=np.uint8)
    slide[: len(picture), : picture.shape[1]] = picture
    return CPU.images(slide[None])


@pytest.fixture(scope="module", params=["compact", "light"])
def network(request):
    torch.manual_seed(0)
    spec = EncoderSpec(architecture="efficientnet_b0")
    network = blank_model(config(architecture=request.param, encoder=spec)).network
    update_bn([on_glass(noise((128, 128)), 64)], network)  # Or the scores would hardly vary.
    return network.eval()


@torch.no_grad()
@pytest.mark.parametrize("far_away", ["glass", "tissue"])
def test_what_lies_far_away_leaves_the_tissues_scores(network, far_away):
    narrow, wide = (on_glass(noise((128, 128)), margin) for margin in (512, 768))
    if far_away == "tissue":
        wide = CPU.images(noise((896, 896))[None])
    wide[:, :, :640, :640] = narrow
    first, second = (network.dense(images)[0][0, 0, :128, :128] for images in (narrow, wide))
    assert (first - second).abs().mean() < 0.05 * first.std()


@torch.no_grad()
def test_a_small_tile_of_tissue_alone_or_of_glass_alone_gets_the_plain_means(network):
    layer = next(module for module in network.modules() if isinstance(module, TissueExcite))
    maps = torch.rand(1, layer.conv_reduce.in_channels, 48, 32)
    for images in CPU.images(noise((64, 96))[None]), torch.ones(1, 3, 96, 64):
        with local_means(images):
            found = layer(maps)
        torch.testing.assert_close(found, layer(maps))


@pytest.mark.parametrize("level", [150, 240])
def test_dim_glass_has_no_weight_either_but_a_lumen_has(level):
    picture = noise((160, 160))
    picture[32:96, 32:96] = level
    weights = tissue_weights(on_glass(picture, 160, level))[0, 0]
    assert weights[:5, :5].numpy() == pytest.approx(1) and weights[5:].sum() < 0.001


@pytest.mark.parametrize("architecture", ["mixnet_s", "ghostnet_050"])
@torch.no_grad()
def test_encoders_with_parallel_strides_predict_too(architecture):
    network = blank_model(config(encoder=EncoderSpec(architecture=architecture))).network.eval()
    assert any(isinstance(module, TissueExcite) for module in network.modules())
    assert network.dense(on_glass(noise((96, 64)), 64))[0].shape == (1, 2, 128, 160)
