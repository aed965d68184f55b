"""Quicker gradients for depthwise convolutions on a CPU.

oneDNN has no fast backward kernel in bf16 for those that are 5 px wide or strided, on which two thirds of
EfficientNet's training step would be spent.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Pair = tuple[int, ...]


def speed_up_depthwise(network: nn.Module) -> None:
    """Replace the network's slow depthwise layers by ones with the same parameters and results."""
    for name, module in list(network.named_modules()):
        if (
            type(module) is nn.Conv2d
            and 1 < module.groups == module.in_channels == module.out_channels
            and (module.kernel_size != (3, 3) or module.stride != (1, 1))
            and module.dilation == (1, 1)
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
        ):
            network.set_submodule(name, _DepthwiseConv2d(module))


class _DepthwiseConv2d(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.stride, self.padding = layer.stride, layer.padding

    def forward(self, maps: Tensor) -> Tensor:
        return _Depthwise.apply(self.stride, self.padding, maps, self.weight, self.bias)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, stride: Pair, padding: Pair, maps: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        context.save_for_backward(maps, weight)
        context.stride, context.padding = stride, padding
        return functional.conv2d(maps, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (down, across), (top, left) = gradients, context.stride, context.padding
        maps, weight = (tensor.to(gradient.dtype) for tensor in context.saved_tensors)
        (rows, columns), (height, width) = weight.shape[2:], gradient.shape[2:]

        def under_tap(padded: Tensor, y: int, x: int) -> Tensor:
            return padded[:, :, y::down, x::across][:, :, :height, :width]

        to_maps = to_weight = None
        if context.needs_input_grad[2]:  # A forward convolution of the gradient, spread out by the stride.
            spread = functional.pad(torch.zeros_like(maps), (0, columns - 1, 0, rows - 1))
            under_tap(spread, rows - 1 - top, columns - 1 - left).copy_(gradient)
            to_maps = functional.conv2d(spread, weight.flip(2, 3), groups=len(weight))
        if context.needs_input_grad[3]:  # One product for each tap.
            padded = functional.pad(maps, (left, left, top, top))
            taps = [
                (under_tap(padded, y, x) * gradient).sum((0, 2, 3))
                for y in range(rows)
                for x in range(columns)
            ]
            to_weight = torch.stack(taps, 1).view(weight.shape)
        to_bias = gradient.sum((0, 2, 3)) if context.needs_input_grad[4] else None
        return None, None, to_maps, to_weight, to_bias
