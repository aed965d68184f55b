"""Squeeze-and-excitation that ignores glass.

EfficientNet scales its channels by their means over the whole window. Training tiles are mostly tissue,
but a window on a biopsy is mostly glass, which would shift the means and change the tissue's classes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

CELL = 32
FLAT, TEXTURED = 0.01, 0.02
"""A cell's weight rises from 0 to 1 between these mean deviations of its green values."""
LEAST_WEIGHT = 1e-6
"""It gives a window of nothing but glass its plain means."""

_weights: ContextVar[Tensor | None] = ContextVar("weights", default=None)
"""Those of the images that this thread is encoding. timm hands a layer nothing but its input."""


class TissueExcite(SqueezeExcite):
    def __init__(self, plain: SqueezeExcite, stride: int) -> None:
        nn.Module.__init__(self)
        for name, layer in plain.named_children():
            self.add_module(name, layer)
        self._cell = CELL // stride

    def forward(self, maps: Tensor) -> Tensor:
        weights = _weights.get()
        if weights is None:
            return super().forward(maps)
        means = (_cell_means(maps, self._cell) * weights.to(maps.dtype)).sum((2, 3), keepdim=True)
        return maps * self.gate(self.conv_expand(self.act1(self.conv_reduce(means))))


def replace_excitation(encoder: nn.Module) -> bool:
    """Give the encoder layers that can ignore glass, with the same weights. Return whether it needs any."""
    stride, replaced = 1, False
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, nn.Conv2d):
            stride *= layer.stride[0]
        elif isinstance(layer, SqueezeExcite) and stride <= CELL:
            encoder.set_submodule(name, TissueExcite(layer, stride))
            replaced = True
    return replaced


@contextmanager
def ignoring_glass(images: Tensor) -> Iterator[None]:
    """Inside the block, the replaced layers take their means over the tissue of these images."""
    token = _weights.set(tissue_weights(images))
    try:
        yield
    finally:
        _weights.reset(token)


def tissue_weights(images: Tensor) -> Tensor:
    """Return (B, 1, h, w) weights of the cells, which add up to 1. Wide, flat areas get almost none."""
    green = images[:, 1:2]
    level = functional.interpolate(_cell_means(green, CELL), green.shape[2:])
    deviation = _cell_means((green - level).abs(), CELL)
    textured = ((deviation - FLAT) / (TEXTURED - FLAT)).clamp(LEAST_WEIGHT, 1)
    closed = -functional.max_pool2d(-functional.max_pool2d(textured, 3, 1, 1), 3, 1, 1)  # Fat and lumens.
    return closed / closed.sum((2, 3), keepdim=True)


def _cell_means(maps: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(maps, side, ceil_mode=True)
