"""A saved model as OpenVINO graphs for windows of any size, so that a CPU predicts without PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from fewslide.files import digest, file_digest
from fewslide.models.bundle import WEIGHTS, ModelConfig, read_config
from fewslide.models.device import Device, release_freed_memory
from fewslide.models.graph_cache import cache_graphs, cached_graphs
from fewslide.models.int8 import int8_available
from fewslide.models.openvino import Graph, Setup, import_openvino
from fewslide.slides.grid import Window
from fewslide.tasks import TASKS
from fewslide.version import VERSION

FIXED_SHAPE_PIXELS = 16_000_000
"""The fewest pixels in whole windows that repay compiling for their shape."""

type Infer = Callable[[np.ndarray], Iterable[np.ndarray]]
"""Takes (B, H, W, 3) uint8 pixels, and returns for each image what `Network.infer` does."""


@dataclass(frozen=True)
class GraphModel:
    config: ModelConfig
    graphs: Mapping[str, Graph]

    @classmethod
    def open(cls, folder: Path) -> GraphModel | None:
        """Return the model's graphs, or None if it has none. Those not cached are made, in PyTorch."""
        config = read_config(folder)
        try:
            weights = file_digest(folder / WEIGHTS)
        except OSError:  # `load_model` reports it.
            return None
        versions = VERSION, import_openvino().__version__, version("torch"), version("timm")
        key = digest([weights, config.model_dump(), versions, int8_available()])
        graphs = cached_graphs(key)
        if graphs is None:
            from fewslide.inference.compiled import graphs_of
            from fewslide.inference.loading import load_model

            graphs = graphs_of(load_model(folder).network)
            if graphs is None:
                return None
            graphs = cache_graphs(key, graphs)
        return cls(config, {name: Graph(graph) for name, graph in graphs.items()})


def runs_as_graph(config: ModelConfig) -> bool:
    task = TASKS.get(config.task)
    is_known = task is not None and config.architecture in task.settings.ARCHITECTURES
    return is_known and TASKS[config.task].graphs.has_graphs(config)


class GraphRunner:
    def __init__(self, model: GraphModel, device: Device) -> None:
        self._model, self._device = model, device

    @contextmanager
    def running(self, batches: Sequence[Sequence[Window]], confidence: float) -> Iterator[tuple[Infer, int]]:
        config, threads = self._model.config, self._device.streams_for(len(batches))
        side = config.window
        repays = whole_windows(batches, side) * side**2 >= FIXED_SHAPE_PIXELS
        setup = Setup(self._device, max(threads, 1), (1, side, side, 3) if repays else None)
        infer = TASKS[config.task].graphs.inference(config, self._model.graphs, setup, confidence)
        if repays:
            release_freed_memory()  # The network's threads cannot reuse what finding the tissue has freed.
        try:
            yield lambda pixels: [infer(image[None]) for image in pixels], threads
        finally:
            if threads:
                release_freed_memory()


def whole_windows(batches: Sequence[Sequence[Window]], side: int) -> int:
    return sum(window[2:] == (side, side) for batch in batches for window in batch)
