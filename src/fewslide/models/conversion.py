"""Converting a PyTorch module for OpenVINO."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewslide.models.bundle import SIDE_MULTIPLE
from fewslide.models.openvino import import_openvino


class ConversionError(Exception):
    """OpenVINO lacks a layer of the network."""


class _Applied(nn.Module):
    def __init__(self, module: nn.Module, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.module, self._function = module, function

    def forward(self, values: Tensor) -> Any:
        return self._function(values.permute(0, 3, 1, 2))


def window_graph(module: nn.Module, function: Callable[[Tensor], Any]) -> Any:
    """Return the graph of a function of images, which takes (1, H, W, 3) uint8 windows of any size."""
    example = torch.zeros(1, 3 * SIDE_MULTIPLE, 4 * SIDE_MULTIPLE, 3, dtype=torch.uint8)
    sides = [SIDE_MULTIPLE * torch.export.Dim(name, min=2) for name in ("rows", "columns")]
    return converted(module, lambda pixels: function(pixels.float() / 255), example, sides)


def grid_graph(module: nn.Module, function: Callable[[Tensor], Any], channels: int) -> Any:
    """Return the graph of a function of maps, which takes (1, h, w, channels) floats of any size."""
    sides = [torch.export.Dim(name, min=2) for name in ("rows", "columns")]
    return converted(module, function, torch.zeros(1, 5, 7, channels), sides)


def converted(
    module: nn.Module, function: Callable[[Tensor], Any], example: Tensor, sides: Sequence[Any] = ()
) -> Any:
    """Return the graph of a function that uses the module's weights. Without `sides`, its size is fixed.

    The graph takes channels last, as in `example`. The function is given them first.
    """
    openvino, free = import_openvino(), dict(enumerate(sides, start=1))
    shape = [-1 if axis in free else extent for axis, extent in enumerate(example.shape)]
    try:
        with torch.no_grad():
            program = torch.export.export(
                _Applied(module, function).eval(), (example,), dynamic_shapes=(free,)
            )
            # OpenVINO mixes up the weights in blocks that turn autocast off. Inlining them takes seconds.
            if _has_blocks(program):
                program = program.run_decompositions({})
            return openvino.convert_model(program, input=[(shape, openvino.Type(example.numpy().dtype))])
    except (RuntimeError, openvino.frontend.OpConversionFailure) as error:
        raise ConversionError from error


def _has_blocks(program: torch.export.ExportedProgram) -> bool:
    return any(isinstance(child, torch.fx.GraphModule) for child in program.graph_module.children())
