"""The default frozen encoder as an OpenVINO graph. Writing it out takes a tenth of the time of an export."""

from typing import Any

import numpy as np

from fewslide.models import int8
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.int8 import column
from fewslide.models.openvino import import_openvino
from fewslide.models.openvino import operators as ops

ARCHITECTURE = "vit_small_patch14_dinov2"
"""The one whose agreement with fp32 has been measured, by benchmarks/encoding.py."""
PATCH = 14
_PLAIN_ARGUMENTS = {"embed_dim", "depth", "num_heads", "img_size", "init_values", "weight_init", "norm_eps"}


def has_graph(spec: EncoderSpec) -> bool:
    """Return whether this is DINOv2-S, with no argument that changes the kinds of its layers."""
    return spec.architecture == ARCHITECTURE and spec.arguments.keys() <= _PLAIN_ARGUMENTS


def encoder_graph(features: Any, in_int8: bool) -> Any:
    """Return the graph of a `PatchFeatures`, from a (1, H, W, 3) tile of 0 to 1 to (1, h, w, D) features."""
    vit, tile = features.encoder.model, ops.parameter([1, -1, -1, 3], np.float32)
    mean, std = (_array(own)[None] for own in (features.normalise.mean, features.normalise.std))
    image = ops.divide(ops.subtract(ops.transpose(tile, [0, 3, 1, 2]), mean), std)
    weight, bias = _weights(vit.patch_embed.proj)
    patches = ops.convolution(image, weight, [PATCH, PATCH], [0, 0], [0, 0], [1, 1])
    grid, positions = ops.gather(ops.shape_of(patches), [2, 3], 0), _array(vit.pos_embed)
    stored = (positions[:, 1:] + bias).reshape(1, *vit.patch_embed.grid_size, -1)
    resampled = ops.interpolate(stored, grid, "bicubic_pillow", "sizes", cube_coeff=-0.5, axes=[1, 2])
    placed = ops.add(ops.transpose(patches, [0, 2, 3, 1]), resampled)
    first = _array(vit.cls_token) + positions[:, :1]
    rows = ops.concat([first[:, :, None], ops.reshape(placed, [1, -1, 1, len(bias)], False)], 1)
    tokens, depths = ops.transpose(rows, [0, 3, 1, 2]), []
    for index, block in enumerate(vit.blocks):
        tokens = _block(tokens, block, in_int8)
        if index in features.encoder.out_indices:
            depths.append(tokens)
    without_first = ops.slice(
        ops.transpose(ops.concat(depths, 1), [0, 2, 3, 1]), [1], [np.iinfo(np.int32).max], [1], [1]
    )
    shape = ops.concat([np.array([1]), grid, np.array([features.width])], 0)
    return import_openvino().Model([ops.reshape(without_first, shape, False)], [tile])


def _block(tokens: Any, block: Any, in_int8: bool) -> Any:
    """Apply a transformer block to (1, D, N, 1) tokens. As an image, they need no copy between layers."""
    linear, after_gelu = (int8.linear, int8.linear_after_gelu) if in_int8 else (_linear, _linear)

    def normalised_linear(tokens: Any, norm: Any, layer: Any) -> Any:
        (gain, shift), (weight, bias) = _weights(norm), _weights(layer)
        factors = int8.smoothing(gain, shift, weight)
        centred = ops.subtract(tokens, ops.reduce_mean(tokens, [1], True))
        variance = ops.reduce_mean(ops.multiply(centred, centred), [1], True)
        standard = ops.multiply(centred, ops.power(ops.add(variance, np.float32(norm.eps)), np.float32(-0.5)))
        scaled = ops.add(ops.multiply(standard, column(gain * factors)), column(shift * factors))
        return linear(scaled, weight / factors, bias)

    attention = block.attn
    joined = normalised_linear(tokens, block.norm1, attention.qkv)
    heads = ops.reshape(joined, [3, attention.num_heads, attention.head_dim, -1], False)
    queries, keys, values = ops.split(heads, 0, 3).outputs()
    scores = ops.matmul(ops.multiply(queries, np.float32(attention.scale)), keys, True, False)
    mixed = ops.matmul(values, ops.softmax(scores, 3), False, True)
    mixed = ops.reshape(mixed, [1, attention.proj.in_features, -1, 1], False)
    tokens = ops.add(tokens, linear(mixed, *_scaled(attention.proj, block.ls1)))
    hidden = ops.gelu(normalised_linear(tokens, block.norm2, block.mlp.fc1), "erf")
    return ops.add(tokens, after_gelu(hidden, *_scaled(block.mlp.fc2, block.ls2)))


def _linear(tokens: Any, weight: np.ndarray, bias: np.ndarray) -> Any:
    return ops.add(ops.convolution(tokens, weight[:, :, None, None], *int8.POINTWISE), column(bias))


def _scaled(layer: Any, layer_scale: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a layer's weight and bias, times the gains of the LayerScale after it, if there is one."""
    weight, bias = _weights(layer)
    gains = _array(layer_scale.gamma) if hasattr(layer_scale, "gamma") else np.ones_like(bias)
    return weight * gains[:, None], bias * gains


def _weights(layer: Any) -> tuple[np.ndarray, np.ndarray]:
    return _array(layer.weight), _array(layer.bias)


def _array(tensor: Any) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))
