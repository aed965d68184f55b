"""A frozen vision transformer with its linear layers in 8-bit integers, for x86 processors without bf16.

The int8 copy is made from the weights alone, at first use, and is held apart from the encoder. So the
encoder's state, its pickles and its exported graphs stay in fp32.
"""

import copy
import math
import os
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn import functional

ARCHITECTURES = ("vit_small_patch14_dinov2",)
"""Those whose agreement with fp32 has been measured, by benchmarks/encoding.py."""
GROUP = 16
"""How many channels are rotated together."""
_LARGEST, _ZERO, _USUAL_TOKENS = 127, 128, 257

_copies = WeakKeyDictionary[nn.Module, nn.Module]()
_lock = threading.Lock()


def int8_available() -> bool:
    """Return whether this processor has the kernel, and the user has not asked for fp32."""
    return os.environ.get("FEWSLIDE_FP32") != "1" and _kernel_is_exact()


def int8_copy(encoder: nn.Module) -> nn.Module:
    """Return the int8 copy of timm's feature extractor for a ViT. Loading other weights renews it."""
    with _lock:
        if encoder not in _copies:
            _copies[encoder] = _quantised(encoder)
        return _copies[encoder]


def forget_int8_copy(encoder: nn.Module, *_: Any) -> None:
    """Drop the encoder's int8 copy. This is a hook for `load_state_dict`."""
    with _lock:
        _copies.pop(encoder, None)


class Int8Linear(nn.Module):
    """A linear layer that rounds each token to 255 levels of its own range, so tokens stay independent.

    A few large channels would use up that range, so it evens them out in two ways, which the weights undo.
    `norm` is the layer that feeds it: half of the imbalance in its gains moves into the weights. Then each
    group of channels is rotated, which spreads what is left over the group.
    """

    def __init__(self, layer: nn.Linear, norm: nn.Module | None = None) -> None:
        super().__init__()
        weight, self._smoothing = layer.weight.detach(), None
        if isinstance(norm, nn.LayerNorm) and norm.weight is not None and norm.bias is not None:
            sizes = torch.hypot(norm.weight, norm.bias).detach().clamp(min=1e-3)
            uses = functional.normalize(weight).norm(dim=0).clamp(min=1e-3)
            self._smoothing = (uses / sizes).sqrt()
            weight = weight / self._smoothing
        self._rotation = _hadamard(math.gcd(layer.in_features, GROUP))
        weight = self._rotated(weight)
        # AVX2 adds the products of two neighbouring weights in 16 bits, which saturate if the pair's sum
        # exceeds 128. Bounding the sums keeps almost a bit more than the usual 7-bit weights do.
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        steps = torch.maximum(_peaks(weight), _peaks(pairs)) / _LARGEST
        self._multiply = _kernel(weight.div_(steps).round_(), steps[:, 0])
        self._bias = torch.zeros(len(steps)) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        rows = self._rotated(rows if self._smoothing is None else rows * self._smoothing)
        steps = _peaks(rows) / _LARGEST
        # Adding 2**23 rounds a float and leaves the integer in its lowest bits, faster than a cast does.
        levels = rows.div_(steps).add_(2**23 + _ZERO).view(torch.int32).to(torch.uint8)
        products = self._multiply(levels)
        return torch.addcmul(self._bias, products, steps, out=products).unflatten(0, tokens.shape[:-1])

    def _rotated(self, rows: Tensor) -> Tensor:
        return functional.linear(rows.reshape(-1, len(self._rotation)), self._rotation).view(rows.shape)


def _peaks(rows: Tensor) -> Tensor:
    """Return each row's largest magnitude, above zero, as a column."""
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-20)


def _hadamard(size: int) -> Tensor:
    """Return an orthogonal matrix of equal magnitudes. Mixed signs keep the mean out of any one output."""
    signs = np.random.RandomState(0).choice([-1, 1], size)
    return torch.from_numpy(signs * hadamard(size) / math.sqrt(size)).float()


def _quantised(encoder: Any) -> nn.Module:
    norms = dict[nn.Module, nn.Module]()
    for block in encoder.model.blocks:
        norms |= {block.attn.qkv: block.norm1, block.mlp.fc1: block.norm2}
    layers = (layer for layer in encoder.model.blocks.modules() if isinstance(layer, nn.Linear))
    # Given these as already copied, deepcopy puts them in the layers' places.
    twin = copy.deepcopy(encoder, {id(layer): Int8Linear(layer, norms.get(layer)) for layer in layers})
    twin.model._pos_embed = _with_cached_positions(twin.model._pos_embed)
    return twin


def _with_cached_positions(embed: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Wrap timm's step from (1, h, w, D) patches to tokens, which resamples the positions at each call."""
    positions = lru_cache(8)(lambda shape: embed(torch.zeros(shape)))

    def tokens(patches: Tensor) -> Tensor:
        added, flat = positions(patches.shape), patches.flatten(1, 2)
        return added + functional.pad(flat, (0, 0, added.shape[1] - flat.shape[1], 0))

    return tokens


def _kernel(weights: Tensor, steps: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the product of (N, in) uint8 rows, less `_ZERO`, with (out, in) whole weights times `steps`.

    It is oneDNN's 1 x 1 convolution, which unlike its matrix product keeps the weights packed on AVX2.
    """
    layout, operators = ([1, 1], [0, 0], [1, 1], 1), torch.ops.onednn  # Stride, padding, dilation, groups.
    filters, shape = weights.to(torch.int8)[:, :, None, None], [1, weights.shape[1], _USUAL_TOKENS, 1]
    packed = operators.qconv_prepack(filters, steps, 1.0, 0, *layout, shape)
    zeros, offsets = torch.zeros_like(steps, dtype=torch.long), -_ZERO * weights.sum(1) * steps

    def multiply(rows: Tensor) -> Tensor:
        column = rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
        products = operators.qconv_pointwise(
            column, 1.0, 0, packed, steps, zeros, offsets, *layout, 1.0, 0, torch.float32, "none", [], ""
        )
        return products[0, :, :, 0].T

    return multiply


@cache
def _kernel_is_exact() -> bool:
    """Return whether the kernel exists here, and gives the largest sums that we allow without saturating."""
    if not (torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()):
        return False
    weights = torch.tensor([[127.0, 1], [1, 127], [-64, -64], [127, -127]]).repeat(16, 32)
    try:
        found = _kernel(weights, torch.ones(64))(torch.full((_USUAL_TOKENS, 64), 255, dtype=torch.uint8))
    except AttributeError, RuntimeError:  # These operators are not a public part of PyTorch.
        return False
    return bool((found == (255 - _ZERO) * weights.sum(1)).all())
