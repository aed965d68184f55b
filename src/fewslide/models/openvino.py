"""Running a graph in OpenVINO, which needs no PyTorch."""

import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from fewslide.models.device import Device

type Program = Callable[[np.ndarray], list[np.ndarray]]
"""A compiled graph, from its input to its outputs."""


def import_openvino() -> Any:
    """Import OpenVINO without its telemetry package, which reports each import and conversion."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class _Operators:
    """Stands for the module of functions that make a graph's nodes, until one is needed."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_openvino().opset13, name)


operators = _Operators()


def has_bf16() -> bool:
    return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Graph:
    """An OpenVINO model with one input, and the programs that have been compiled from it."""

    def __init__(self, model: Any) -> None:
        self.model, self._lock = model, threading.Lock()
        self._programs: dict[Any, Program] = {}

    def compiled(self, device: Device, streams: int, shape: tuple[int, ...] | None = None) -> Program:
        """Return a program that `streams` threads can run at once. A fixed `shape` makes it faster."""
        key = device, streams, shape
        with self._lock:
            if key not in self._programs:
                model = self.model.clone()
                if shape:
                    model.reshape(list(shape))
                self._programs[key] = _compile(model, device, streams)
            return self._programs[key]


def _compile(model: Any, device: Device, streams: int) -> Program:
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if device.bf16 else "f32",
        "INFERENCE_NUM_THREADS": device.threads,
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,
    }
    compiled, idle = import_openvino().Core().compile_model(model, "CPU", options), SimpleQueue[Any]()

    def run(values: np.ndarray) -> list[np.ndarray]:
        try:
            request = idle.get_nowait()
        except Empty:
            request = compiled.create_infer_request()
        request.start_async(values, share_inputs=True)
        request.wait()
        outputs = [tensor.data.copy() for tensor in request.output_tensors]
        idle.put(request)
        return outputs

    return run
