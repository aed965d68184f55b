"""A saved segmenter on a CPU, without PyTorch."""

from collections.abc import Mapping

from fewslide.models.bundle import ModelConfig
from fewslide.models.openvino import CONVERTIBLE_ENCODERS, Graph, Setup
from fewslide.tasks.base import InferWindow


def has_graphs(config: ModelConfig) -> bool:
    return config.encoder.architecture in CONVERTIBLE_ENCODERS


def inference(
    config: ModelConfig, graphs: Mapping[str, Graph], setup: Setup, confidence: float
) -> InferWindow:
    return lambda pixels: graphs["scores"].run(pixels, setup)[0]
