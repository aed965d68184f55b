"""Running a graph in OpenVINO, which needs no PyTorch."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fewslide.models.device import Device


def import_openvino() -> Any:
    """Import OpenVINO without its telemetry package, which reports each import and conversion."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def has_bf16() -> bool:
    return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_graph(graph: Any, device: Device, streams: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return the graph as a function, which `streams` threads can run at once on their share of the cores."""
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if device.bf16 else "f32",
        "INFERENCE_NUM_THREADS": device.threads,
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,
    }
    model, own = import_openvino().Core().compile_model(graph, "CPU", options), threading.local()

    def run(pixels: np.ndarray) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        own.request.start_async(pixels, share_inputs=True)
        own.request.wait()
        return own.request.get_output_tensor().data.copy()

    return run
