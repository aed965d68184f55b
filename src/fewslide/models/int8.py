"""Linear layers in 8-bit integers, as parts of an OpenVINO graph. They need no calibration.

Each token is rounded to 256 levels of its own range, so tokens stay independent of each other.
Weights are (out, in) arrays, and tokens are (1, in, N, 1) nodes: a layer is a 1 x 1 convolution, whose
weights stay packed. On AVX2, OpenVINO's matrix product is no faster in int8 than in fp32.
"""

import math
from typing import Any

import cv2
import numpy as np

from fewslide.models.device import allows_low_precision
from fewslide.models.openvino import operators as ops

GROUP = 16
"""How many channels are rotated together."""
GELU_FLOOR = np.float32(-0.17)
"""GELU gives nothing below this."""
POINTWISE = [1, 1], [0, 0], [0, 0], [1, 1]
"""The strides, two paddings and dilations of a 1 x 1 convolution."""
_LARGEST = 127
_CV_CPU_AVX2 = 11
"""OpenCV's number for the instruction set, which it gives no name in Python."""


def int8_available() -> bool:
    """Return whether this processor is fast in int8, and the user has not asked for fp32."""
    return allows_low_precision() and cv2.checkHardwareSupport(_CV_CPU_AVX2)


def smoothing(gain: np.ndarray, shift: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return factors for a norm's channels that move half of their imbalance into the next weights."""
    rows = weight / np.linalg.norm(weight, axis=1, keepdims=True).clip(1e-12)
    return np.sqrt(np.linalg.norm(rows, axis=0).clip(1e-3) / np.hypot(gain, shift).clip(1e-3))


def linear(tokens: Any, weight: np.ndarray, bias: np.ndarray) -> Any:
    """Apply a linear layer. Rotating groups of channels first spreads a large one over its group."""
    rotation = _hadamard(math.gcd(weight.shape[1], GROUP))
    filters = np.tile(rotation[:, :, None, None], (weight.shape[1] // len(rotation), 1, 1, 1, 1))
    tokens = ops.group_convolution(tokens, filters, *POINTWISE)
    levels, scales = _rounded((weight.reshape(-1, len(rotation)) @ rotation.T).reshape(weight.shape))
    return ops.add(_product(tokens, ops.abs(tokens), _LARGEST, levels, scales), column(bias))


def linear_after_gelu(tokens: Any, weight: np.ndarray, bias: np.ndarray) -> Any:
    """Apply a linear layer, with all levels above GELU's floor. That gains nearly what a rotation would."""
    raised, (levels, scales) = ops.subtract(tokens, GELU_FLOOR), _rounded(weight)
    return ops.add(
        _product(raised, raised, 255, levels, scales), column(bias + GELU_FLOOR * levels.sum(1) * scales)
    )


def _product(tokens: Any, sizes: Any, top: int, levels: np.ndarray, scales: np.ndarray) -> Any:
    """Multiply by rounded weights, after rounding each token so that the largest of its `sizes` is `top`."""
    steps = ops.multiply(
        ops.maximum(ops.reduce_max(sizes, [1], True), np.float32(1e-20)), np.float32(1 / top)
    )
    unsigned = ops.fake_quantize(ops.divide(tokens, steps), *map(np.float32, (top - 255, top, 0, 255)), 256)
    whole = ops.convert(ops.constant(levels.astype(np.int8)[:, :, None, None]), "f32")
    filters = ops.multiply(whole, scales[:, None, None, None])
    products = ops.convolution(unsigned, filters, *POINTWISE)
    return ops.multiply(ops.add(products, column((top - 255) * levels.sum(1) * scales)), steps)


def column(values: np.ndarray) -> np.ndarray:
    """Return a value for each channel in the shape of one token."""
    return values.reshape(1, -1, 1, 1)


def _rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whole weights, and the scale of each output.

    AVX2 adds the products of two neighbouring weights in 16 bits, which saturate if the pair's sum exceeds
    128. Bounding the sums keeps almost a bit more than the usual 7-bit weights do.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    scales = np.maximum(np.abs(weight).max(1), np.abs(pairs).max(1)).clip(1e-20) / _LARGEST
    return np.rint(weight / scales[:, None]), scales


def _hadamard(size: int) -> np.ndarray:
    """Return an orthogonal matrix of equal magnitudes. Mixed signs keep the mean out of any one output."""
    from scipy.linalg import hadamard  # Slow to import.

    signs = np.random.RandomState(0).choice([-1, 1], size)
    return (signs * hadamard(size) / math.sqrt(size)).astype(np.float32)
