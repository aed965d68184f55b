"""What a segmenter hands on to a training that continues from it."""

from collections.abc import Hashable
from typing import Any

from torch import Tensor

from fewslide.annotations.conventions import normalise_name
from fewslide.models.bundle import ModelConfig
from fewslide.models.encoder_spec import EncoderSpec


def required_settings(earlier: ModelConfig) -> dict[str, Any]:
    return {"network.architecture": earlier.architecture}


def encoders(earlier: ModelConfig) -> dict[str, EncoderSpec]:
    return {"network.encoder": earlier.encoder}


def trained_weights(earlier: ModelConfig, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return weights


def output_channels(config: ModelConfig) -> dict[str, list[Hashable]]:
    layer = "head.0" if config.architecture == "unet++" else "head.out"
    return {layer: [normalise_name(name) for name in config.classes]}


def with_calibration_of(earlier: ModelConfig, config: ModelConfig) -> ModelConfig:
    return config
