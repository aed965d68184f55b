"""A saved model as one OpenVINO graph for windows of any size, so that a CPU predicts without PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.files import digest, file_digest
from fewslide.models.bundle import WEIGHTS, ModelConfig, read_config
from fewslide.models.device import Device, release_freed_memory
from fewslide.models.graph_cache import cache_graph, cached_graph
from fewslide.models.openvino import Graph, import_openvino
from fewslide.slides.grid import Window
from fewslide.tasks import TASKS
from fewslide.version import VERSION

type Infer = Callable[[np.ndarray], Iterable[np.ndarray]]
"""Takes (B, H, W, 3) uint8 pixels, and returns for each image what `Network.infer` does."""


@dataclass(frozen=True)
class GraphModel:
    config: ModelConfig
    graph: Any

    @classmethod
    def open(cls, folder: Path) -> GraphModel | None:
        """Return the model's graph, or None if it has none. One that is not cached is made, in PyTorch."""
        config = read_config(folder)
        try:
            weights = file_digest(folder / WEIGHTS)
        except OSError:  # `load_model` reports it.
            return None
        versions = VERSION, import_openvino().__version__, version("torch"), version("timm")
        key = digest([weights, config.model_dump(), versions])
        graph = cached_graph(key)
        if graph is None:
            from fewslide.inference.compiled import whole_graph
            from fewslide.inference.loading import load_model

            graph = whole_graph(load_model(folder).network)
            if graph is None:
                return None
            graph = cache_graph(key, graph)
        return cls(config, graph)


def runs_as_graph(config: ModelConfig) -> bool:
    task = TASKS.get(config.task)
    network = config.architecture, config.encoder.architecture
    return task is not None and network in task.settings.GRAPH_NETWORKS


class GraphRunner:
    def __init__(self, graph: Any, device: Device) -> None:
        self._graph, self._device = Graph(graph), device

    @contextmanager
    def running(self, batches: Sequence[Sequence[Window]], confidence: float) -> Iterator[tuple[Infer, int]]:
        threads = self._device.streams_for(len(batches))
        program = self._graph.compiled(self._device, max(threads, 1))
        try:
            yield lambda pixels: program(pixels)[0], threads
        finally:
            if threads:
                release_freed_memory()
