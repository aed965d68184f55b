"""The CycleGAN that translates between sites."""

import pytest
import torch

from fewslide.methods.style.cycle_gan import generator_losses
from fewslide.methods.style.settings import StyleSettings


def test_the_four_losses_of_the_residual_cycle_gan():
    real = torch.zeros(1, 1, 10, 10)
    cycled = torch.arange(100.0).view_as(real) / 100
    losses = generator_losses(
        real, real + 0.5, cycled, real - 0.2, torch.full((4,), 0.25), StyleSettings(cycle_weight=10)
    )
    expected = {"adversarial": 0.75**2, "cycle": 10 * 0.945, "identity": 0.5 * 0.2, "residual": 0.2 * 0.5}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)
