"""Networks converted for OpenVINO, which is the fastest way to run them on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fewslide.models.conversion import ConversionError, converted
from fewslide.models.device import Device, release_freed_memory
from fewslide.models.graph_cache import Graphs
from fewslide.models.networks import CompilableNetwork, CompiledForward, Network
from fewslide.models.openvino import Graph, Setup
from fewslide.progress import say

WORTHWHILE_PIXELS = 32_000_000
"""The fewest pixels worth compiling for, which takes a few seconds."""


class Compiler:
    def __init__(self, network: Network, side: int, device: Device) -> None:
        self._parts = [module for module in network.modules() if isinstance(module, CompilableNetwork)]
        self._side, self._device = side, device
        self._compiled_parts: list[CompiledForward | None] = []

    @contextmanager
    def serving(self, windows: int) -> Iterator[None]:
        """Use the compiled network inside the block, if this many whole windows repay the compiling.

        Earlier slides do not count, so a slide's result is the same whatever came before it.
        """
        if self._device.name != "cpu" or windows * self._side**2 < WORTHWHILE_PIXELS:
            yield
            return
        self._compiled_parts = self._compiled_parts or [
            _compiled(p, self._side, self._device) for p in self._parts
        ]
        release_freed_memory()
        try:
            for part, compiled in zip(self._parts, self._compiled_parts, strict=True):
                part.compiled = compiled
            yield
        finally:
            for part in self._parts:
                part.compiled = None
            release_freed_memory()


def graphs_of(network: Network) -> Graphs | None:
    """Return the graphs that run the network without PyTorch, or None if OpenVINO cannot convert it."""
    return _unless_unconvertible(network.eval().graphs)


def _compiled(network: CompilableNetwork, side: int, device: Device) -> CompiledForward | None:
    model = _unless_unconvertible(
        lambda: converted(network, network.compute_maps, torch.zeros(1, side, side, 3))
    )
    if model is None:
        return None
    graph, setup = Graph(model), Setup(device, device.streams)

    def run(images: Tensor) -> Tensor:
        return torch.from_numpy(graph.run(images.permute(0, 2, 3, 1).numpy(), setup))

    return CompiledForward((1, 3, side, side), run)


def _unless_unconvertible[T](convert: Callable[[], T]) -> T | None:
    try:
        with torch.inference_mode(False):
            return convert()
    except ConversionError:
        say("Note: OpenVINO lacks a layer of this network, so it runs in PyTorch, which is slower.")
        return None
