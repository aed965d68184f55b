"""Solving a segmenter's last layer anew, on large windows in their own colours.

Training sees small tiles with jittered stains. That leaves the classes' shares biased in prediction.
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


def refit_last_layer(network: nn.Module, groups: Sequence[tuple[float, list[Tile]]], device: Device) -> None:
    """Fit the layer by logistic regression. Each group of tiles has its own weight in the loss."""
    layer = last_layer(network)
    assert layer and layer.bias is not None
    examples = [(weight, *_examples(network, layer, tiles, device)) for weight, tiles in groups if tiles]
    inputs = torch.cat([own for _, own, _ in examples])
    targets = torch.cat([weight * shares / shares.sum().clamp(min=1e-9) for weight, _, shares in examples])
    trained = torch.column_stack([layer.weight.flatten(1), layer.bias]).detach().cpu()
    weights = trained.clone().requires_grad_()
    solver = torch.optim.LBFGS([weights], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        value = (
            PULL * (weights - trained).square().sum() - (targets * (inputs @ weights.T).log_softmax(1)).sum()
        )
        value.backward()
        return value

    if targets.sum(0).all():  # The windows would teach that a class which they lack never occurs.
        solver.step(loss)
    with torch.no_grad():
        layer.weight.copy_(weights[:, :-1, None, None])
        layer.bias.copy_(weights[:, -1])


@torch.no_grad()
def _examples(
    network: nn.Module, layer: nn.Conv2d, tiles: list[Tile], device: Device
) -> tuple[Tensor, Tensor]:
    """Return the layer's (N, D + 1) inputs with a constant, and the (N, C) shares of the classes."""
    inputs, shares = [], []

    def keep(_: nn.Module, maps: tuple[Tensor]) -> None:
        inputs.append(functional.adaptive_avg_pool2d(maps[0][0], side).flatten(1).T.float().cpu())

    with layer.register_forward_pre_hook(keep), device.autocast():
        for tile in tiles:
            side = len(tile.area) // CELL
            network.eval()(device.images(tile.image[None]))
            masks = torch.from_numpy(tile.area == np.arange(layer.out_channels)[:, None, None])
            shares.append(functional.avg_pool2d(masks.float(), CELL).flatten(1).T)
    return functional.pad(torch.cat(inputs), (0, 1), value=1.0), torch.cat(shares)
