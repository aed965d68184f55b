"""The optimiser Muon (Jordan et al., 2024), for convolutions.

PyTorch's own takes only matrices, and computes in bf16, which most processors have to emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

RATE_FACTOR = 10
"""A step changes a layer by this multiple of the learning rate, as a share of its size at the start."""
MOMENTUM = 0.9
MIN_CHANNELS = 9
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 4


def mixes_channels(weight: Tensor) -> bool:
    """Return whether Muon suits a parameter. Biases, norms and depthwise layers are left to AdamW."""
    return weight.ndim == 4 and min(weight.shape[:2]) >= MIN_CHANNELS


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = first * matrix + (third * gram + fifth * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                    state["size"] = weight.norm() / min(weight.flatten(1).shape) ** 0.5
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                change = orthogonalised(weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
                weight.addcmul_(change.view(weight.shape), state["size"], value=-RATE_FACTOR * group["lr"])
