"""UNet++'s decoder with the same outputs for less work, for inference."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

_TAPS = [[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]]
"""Along one axis, a coarse pixel reaches four fine ones, each through these of the three weights."""


class FoldedBlock(nn.Module):
    """A decoder block that convolves the coarse map without doubling it: 4 products for a pixel, not 9."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        convolution, norm, self.activation = block.conv1
        self.first, self.second = fuse_conv_bn_eval(convolution, norm), block.conv2

    def forward(self, coarse: Tensor, skip: Tensor | None = None) -> Tensor:
        weight, channels, taps = self.first.weight, coarse.shape[1], torch.tensor(_TAPS)
        spread = (taps @ weight[:, :channels] @ taps.T).transpose(0, 1)
        mixed = functional.conv_transpose2d(coarse, spread, self.first.bias, stride=2, padding=1)
        if skip is not None:
            mixed = mixed + functional.conv2d(skip, weight[:, channels:], padding=1)
        return self.second(self.activation(mixed))
