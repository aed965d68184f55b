"""Networks compiled by OpenVINO for one size of window, which is the fastest way to run them on a CPU."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fewslide.models.device import Device, release_freed_memory
from fewslide.models.networks import CompilableNetwork, CompiledForward, Network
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


def _compiled(network: CompilableNetwork, side: int, device: Device) -> CompiledForward | None:
    openvino, shape = _openvino(), (1, side, side, 3)
    try:
        with torch.inference_mode(False), torch.no_grad():
            program = torch.export.export(_Maps(network).eval(), (torch.zeros(shape),))
            # This inlines the blocks that turn autocast off, in which OpenVINO mixes up the weights.
            program = program.run_decompositions({})
            graph = openvino.convert_model(program, input=[(list(shape), openvino.Type.f32)])
    except RuntimeError, openvino.frontend.OpConversionFailure:
        say("Note: OpenVINO lacks a layer of this network, so it runs in PyTorch, which is slower.")
        return None
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if device.bf16 else "f32",
        "INFERENCE_NUM_THREADS": device.threads,
        "NUM_STREAMS": device.streams,
        "ENABLE_CPU_PINNING": False,
    }
    model, own = openvino.Core().compile_model(graph, "CPU", options), threading.local()

    def run(images: Tensor) -> Tensor:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        own.request.start_async(images.permute(0, 2, 3, 1).contiguous().numpy(), share_inputs=True)
        own.request.wait()
        return torch.from_numpy(own.request.get_output_tensor().data.copy())

    return CompiledForward((1, 3, side, side), run)


def _openvino() -> Any:
    """Import OpenVINO without its telemetry package, which reports each import and conversion."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
