"""A model as an ONNX graph, which needs the extra [onnx]. Only this module imports it."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.errors import InputError
from fewslide.extras import needing
from fewslide.models.bundle import Model
from fewslide.tasks import TASKS

with needing("onnx", "ONNX"):
    import onnxruntime
    import onnxscript  # noqa: F401  # PyTorch's exporter needs it.

TOLERANCE = 1e-3
MIN_AGREEMENT = 0.995
"""The share of values that must agree. Where two cells or classes tie, rounding chooses between them."""


class _Dense(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = model.network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.network.dense(image)


def write_onnx(model: Model, side: int, path: Path) -> float:
    """Write the graph for one square image, and return the share of values that agree with PyTorch."""
    dense, image = _Dense(model).eval().requires_grad_(False), _blotches(side, seed=0)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # About PyTorch's own insides.
        program = torch.onnx.export(
            dense,
            (image,),
            input_names=["image"],
            output_names=TASKS[model.config.task].networks.OUTPUT_NAMES,
            verbose=False,
        )
    assert program
    graph = program.model_proto
    for part in [
        graph.graph,
        *graph.graph.node,
        *graph.graph.value_info,
        *graph.graph.input,
        *graph.graph.output,
    ]:
        del part.metadata_props[:]  # The exporter records the paths of the source files on this machine.
    graph.metadata_props.add(key="fewslide", value=model.config.model_dump_json())
    path.write_bytes(graph.SerializeToString())
    agreement = agreement_of(model, path, _blotches(side, seed=1))
    if not agreement >= MIN_AGREEMENT:
        raise InputError(f"ONNX Runtime agrees with PyTorch on only {agreement:.1%} of this model's output.")
    return agreement


def agreement_of(model: Model, path: Path, image: Tensor) -> float:
    """Return the share of values on which ONNX Runtime and PyTorch agree, for the worst output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        pairs = zip(session.run(None, {"image": image.numpy()}), model.network.dense(image), strict=True)
    return min(float(np.isclose(found, own.numpy(), TOLERANCE, TOLERANCE).mean()) for found, own in pairs)


def _blotches(side: int, seed: int) -> Tensor:
    coarse = torch.rand(1, 3, side // 8, side // 8, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(coarse, (side, side), mode="bilinear")
