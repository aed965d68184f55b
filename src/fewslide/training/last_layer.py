"""Solving a segmenter's last layer anew, on large windows in their own colours.

Training sees small tiles with jittered stains, and sharpened pseudo-labels. Both bias the classes' shares.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.device import Device
from fewslide.tasks.samples import Tile
from fewslide.training.steps import last_layer

CELL = 8
"""One example is taken for each square of this many pixels a side."""
ITERATIONS = 25
PULL = 1e-3
"""The penalty on moving away from the trained weights."""

type _Examples = tuple[Tensor, Tensor]
"""The layer's (N, D + 1) inputs with a constant, and the (N, C) shares of the classes, which add up to 1."""


def refit_last_layer(
    network: nn.Module, annotated: list[Tile], pseudo: list[Tile], pseudo_share: float, device: Device
) -> None:
    """Fit the layer to all tiles. Then shift it until each class gets its annotated area on those tiles."""
    layer = last_layer(network)
    assert layer and layer.bias is not None
    if not annotated:
        return
    true = _examples(network, layer, annotated, device)
    weighted = [(1 - pseudo_share, true)]
    if pseudo:
        weighted.append((pseudo_share, _examples(network, layer, pseudo, device)))
    weights = torch.column_stack([layer.weight.flatten(1), layer.bias]).detach().cpu()
    weights = _fitted(weights, weighted, slice(None))
    weights = _fitted(weights, [(1, true)], slice(-1, None))
    with torch.no_grad():
        layer.weight.copy_(weights[:, :-1, None, None])
        layer.bias.copy_(weights[:, -1])


def _fitted(weights: Tensor, groups: Sequence[tuple[float, _Examples]], columns: slice) -> Tensor:
    """Return the weights with these `columns` changed by logistic regression."""
    inputs = torch.cat([own for _, (own, _) in groups])
    targets = torch.cat([weight * shares for weight, (_, shares) in groups])
    if not targets.sum(0).all():  # The tiles would teach that a class which they lack never occurs.
        return weights
    logits, change = inputs @ weights.T, torch.zeros_like(weights[:, columns], requires_grad=True)
    solver = torch.optim.LBFGS([change], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        scores = (logits + inputs[:, columns] @ change.T).log_softmax(1)
        value = PULL * change.square().sum() - (targets * scores).sum()
        value.backward()
        return value

    solver.step(loss)
    weights = weights.clone()
    weights[:, columns] += change.detach()
    return weights


@torch.no_grad()
def _examples(network: nn.Module, layer: nn.Conv2d, tiles: list[Tile], device: Device) -> _Examples:
    inputs, shares, side = [], [], len(tiles[0].area) // CELL

    def keep(_: nn.Module, maps: tuple[Tensor]) -> None:
        inputs.append(functional.adaptive_avg_pool2d(maps[0][0], side).flatten(1).T.float().cpu())

    with layer.register_forward_pre_hook(keep), device.autocast():
        for tile in tiles:
            network.eval()(device.images(tile.image[None]))
            masks = torch.from_numpy(tile.area == np.arange(layer.out_channels)[:, None, None])
            shares.append(functional.avg_pool2d(masks.float(), CELL).flatten(1).T)
    joined = torch.cat(shares)
    return functional.pad(torch.cat(inputs), (0, 1), value=1.0), joined / joined.sum().clamp(min=1e-9)
