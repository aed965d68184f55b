"""Squeeze-and-excitation by the tissue nearby.

EfficientNet scales its channels by their means over its whole input. A training tile is small and mostly
tissue. A window of a slide also holds glass and distant tissue, which would change each place's class.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

CELL = 32
NEARBY = 9
"""The side, in cells, of the square over which a mean is taken."""
FLAT, TEXTURED = 0.01, 0.02
"""A cell's weight rises from 0 to 1 between these mean deviations of its green values."""
LEAST_WEIGHT = 1e-6
"""It gives a place with nothing but glass nearby its plain means."""

_weights: ContextVar[Tensor | None] = ContextVar("weights", default=None)
"""Those of the images that this thread is encoding. timm hands a layer nothing but its input."""


class TissueExcite(SqueezeExcite):
    def __init__(self, plain: SqueezeExcite, cell: int) -> None:
        """`cell` is the side of a cell in this layer's maps."""
        nn.Module.__init__(self)
        for name, layer in plain.named_children():
            self.add_module(name, layer)
        self._cell = cell

    def forward(self, maps: Tensor) -> Tensor:
        weights = _weights.get()
        if weights is None:
            return super().forward(maps)
        means = _nearby_means(_cell_means(maps, self._cell) * weights) / _nearby_means(weights)
        gates = self.gate(self.conv_expand(self.act1(self.conv_reduce(means))))
        return maps * functional.interpolate(gates, maps.shape[2:], mode="bilinear")


def replace_excitation(encoder: nn.Module) -> bool:
    """Give the encoder layers that can take local means, with the same weights. Return if it needs any."""
    plain = {name: layer for name, layer in encoder.named_modules() if type(layer) is SqueezeExcite}
    if not plain:
        return False
    cells: dict[nn.Module, int] = {}

    def note_cell(layer: nn.Module, maps: tuple[Tensor]) -> None:
        cells[layer] = maps[0].shape[2] // 2

    for layer in plain.values():
        layer.register_forward_pre_hook(note_cell)
    with torch.no_grad():
        encoder.eval()(torch.zeros(1, 3, 2 * CELL, 2 * CELL))
    for name, layer in plain.items():
        encoder.set_submodule(name, TissueExcite(layer, cells.get(layer, 1)))
    encoder.train()
    return True


@contextmanager
def local_means(images: Tensor) -> Iterator[None]:
    """Inside the block, the replaced layers take their means over the nearby tissue of these images."""
    token = _weights.set(tissue_weights(images))
    try:
        yield
    finally:
        _weights.reset(token)


def tissue_weights(images: Tensor) -> Tensor:
    """Return (B, 1, h, w) weights of the cells. Wide, flat areas get almost none."""
    green = images[:, 1:2]
    level = functional.interpolate(_cell_means(green, CELL), green.shape[2:])
    deviation = _cell_means((green - level).abs(), CELL)
    textured = ((deviation - FLAT) / (TEXTURED - FLAT)).clamp(LEAST_WEIGHT, 1)
    return -functional.max_pool2d(-functional.max_pool2d(textured, 3, 1, 1), 3, 1, 1)  # Fat and lumens count.


def _nearby_means(cells: Tensor) -> Tensor:
    return functional.avg_pool2d(cells, NEARBY, 1, NEARBY // 2)


def _cell_means(maps: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(maps, side, ceil_mode=True)
