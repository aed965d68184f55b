"""Networks converted for OpenVINO, which is the fastest way to run them on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from fewslide.models.bundle import SIDE_MULTIPLE
from fewslide.models.device import Device, release_freed_memory
from fewslide.models.networks import CompilableNetwork, CompiledForward, Network
from fewslide.models.openvino import Graph, import_openvino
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


class _Maps(nn.Module):
    def __init__(self, network: CompilableNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.compute_maps(pixels.permute(0, 3, 1, 2))


class _Scores(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.dense(pixels.float().permute(0, 3, 1, 2) / 255)[0]


def whole_graph(network: Network) -> Any:
    """Return OpenVINO's graph from (1, H, W, 3) uint8 pixels to class scores, or None if it has none."""
    sides = {axis: SIDE_MULTIPLE * torch.export.Dim(f"side{axis}", min=2) for axis in (1, 2)}
    example = torch.zeros(1, 3 * SIDE_MULTIPLE, 4 * SIDE_MULTIPLE, 3, dtype=torch.uint8)
    return _converted(
        lambda: torch.export.export(_Scores(network).eval(), (example,), dynamic_shapes=(sides,)),
        [1, -1, -1, 3],
        np.uint8,
    )


def _compiled(network: CompilableNetwork, side: int, device: Device) -> CompiledForward | None:
    shape = [1, side, side, 3]

    def export() -> ExportedProgram:
        program = torch.export.export(_Maps(network).eval(), (torch.zeros(shape),))
        # This inlines the blocks that turn autocast off, in which OpenVINO mixes up the weights.
        return program.run_decompositions({})

    graph = _converted(export, shape, np.float32)
    if graph is None:
        return None
    compiled = Graph(graph).compiled(device, device.streams)

    def run(images: Tensor) -> Tensor:
        return torch.from_numpy(compiled(images.permute(0, 2, 3, 1).contiguous().numpy())[0])

    return CompiledForward((1, 3, side, side), run)


def _converted(export: Callable[[], ExportedProgram], shape: list[int], dtype: type) -> Any:
    openvino = import_openvino()
    try:
        with torch.inference_mode(False), torch.no_grad():
            return openvino.convert_model(export(), input=[(shape, openvino.Type(dtype))])
    except RuntimeError, openvino.frontend.OpConversionFailure:
        say("Note: OpenVINO lacks a layer of this network, so it runs in PyTorch, which is slower.")
        return None
