"""Running a graph in OpenVINO, which needs no PyTorch."""

import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from fewslide.models.device import Device

CONVERTIBLE_ENCODERS = "efficientnet_b0", "mobilenetv4_conv_small", "resnet18", "resnet50"
"""Those known to convert rightly for images of any size. benchmarks/agreement.py can check another."""

type _Program = Callable[[np.ndarray], list[np.ndarray]]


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


class Setup(NamedTuple):
    """How a graph is compiled."""

    device: Device
    streams: int
    """How many threads can run it at once, each on its share of the cores."""
    usual_shape: tuple[int, ...] | None = None
    """Inputs of this shape get a program of their own, which is faster than that for any shape."""


class Graph:
    """An OpenVINO model with one input. It is compiled on first use."""

    def __init__(self, model: Any) -> None:
        self.model, self._lock = model, threading.Lock()
        self._programs: dict[Setup, _Program] = {}

    def run(self, values: np.ndarray, setup: Setup) -> np.ndarray:
        """Return the first output."""
        return self.outputs(values, setup)[0]

    def outputs(self, values: np.ndarray, setup: Setup) -> list[np.ndarray]:
        if values.shape != setup.usual_shape:
            setup = setup._replace(usual_shape=None)
        with self._lock:
            if setup not in self._programs:
                self._programs[setup] = _compile(self.model, setup)
        return self._programs[setup](np.ascontiguousarray(values))


def _compile(model: Any, setup: Setup) -> _Program:
    device, streams, shape = setup
    if shape:
        model = model.clone()
        model.reshape(list(shape))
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
