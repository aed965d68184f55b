"""A saved detector on a CPU, without PyTorch."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fewslide.models.bundle import ModelConfig
from fewslide.models.encoder_graph import has_graph
from fewslide.models.openvino import CONVERTIBLE_ENCODERS, Graph, Setup
from fewslide.models.tile_encoder import WindowEncoder
from fewslide.tasks.base import InferWindow
from fewslide.tasks.detection.objects import LIGHT_SIZE, Maps, Objects, box_rows, least_objectness
from fewslide.tasks.detection.settings import COMPACT, VOTING
from fewslide.tasks.detection.votes import voted_objects


def has_graphs(config: ModelConfig) -> bool:
    if config.architecture == VOTING:
        return has_graph(config.encoder)
    is_plain = config.architecture in (COMPACT, "light") and not config.second_opinion
    return is_plain and config.encoder.architecture in CONVERTIBLE_ENCODERS


def inference(
    config: ModelConfig, graphs: Mapping[str, Graph], setup: Setup, confidence: float
) -> InferWindow:
    classes, least = len(config.classes), least_objectness(confidence, config.class_shifts)
    if config.architecture == VOTING:
        exact = Setup(replace(setup.device, bf16=False), setup.streams)  # bf16 is too coarse for box edges.
        encoder = WindowEncoder(graphs["encoder"], partial(graphs["narrow"].run, setup=exact), setup.device)
        objects = partial(_voted, encoder, graphs["head"], exact)
    else:
        objects = partial(_peaks, graphs["maps"], setup)
    return lambda pixels: box_rows(objects(pixels, classes, least), confidence, config.class_shifts)


def _peaks(graph: Graph, setup: Setup, pixels: np.ndarray, classes: int, least: float) -> Objects:
    values = np.moveaxis(graph.run(pixels, setup), 1, -1)
    return Maps(values, pixels.shape[2:0:-1], LIGHT_SIZE, classes).peaks(least)[0]


def _voted(
    encoder: WindowEncoder, head: Graph, setup: Setup, pixels: np.ndarray, classes: int, least: float
) -> Objects:
    values, usual_size = head.outputs(encoder(pixels[0])[None], setup)
    found = voted_objects(Maps(np.moveaxis(values, 1, -1), pixels.shape[2:0:-1], usual_size, classes))
    return found.chosen(found.objectness >= least)
