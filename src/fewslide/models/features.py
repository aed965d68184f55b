"""A frozen encoder as a map from an image to a vector, or to a grid of them."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.device import Device
from fewslide.models.encoder_graph import encoder_graph, has_graph
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import Encoder, build_encoder
from fewslide.models.int8 import int8_available
from fewslide.models.named_encoders import TOKEN_AND_MEAN
from fewslide.models.networks import Normalise, resized
from fewslide.models.openvino import Graph
from fewslide.models.tile_encoder import encode_tiles, tiling

DEPTHS = 3

_int8_graphs = WeakKeyDictionary[nn.Module, Graph]()
"""They are held apart from the encoders, whose states, pickles and exports so stay in fp32."""
_lock = threading.Lock()


class Embedder(nn.Module):
    """Encodes images as (B, D) vectors, pooled as the encoder's makers advise."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.normalise = Normalise(spec)
        self.encoder: Any = build_encoder(spec, num_classes=0)
        self._with_mean = spec.arguments.get("global_pool") == TOKEN_AND_MEAN

    def forward(self, images: Tensor) -> Tensor:
        if getattr(self.encoder, "dynamic_img_size", False):  # A transformer needs whole patches.
            patch = self.encoder.patch_embed.patch_size[0]
            images = resized(images, [max(round(side / patch), 1) * patch for side in images.shape[2:]])
        if not self._with_mean:
            return self.encoder(self.normalise(images)).float()
        tokens = self.encoder.forward_features(self.normalise(images)).float()
        return torch.cat([tokens[:, 0], tokens[:, self.encoder.num_prefix_tokens :].mean(1)], 1)


class PatchFeatures(nn.Module):
    """Encodes an image as a grid of vectors, from three depths: early for texture, late for meaning.

    Inference on a CPU is in int8 where `uses_int8` says so. `exact` turns that off for one call.
    """

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        with torch.device("meta"):
            whole: Any = build_encoder(spec, features_only=True)
        steps = [stage["reduction"] for stage in whole.feature_info.info]
        coarse = [index for index, step in enumerate(steps) if step >= 8] or [len(steps) - 1]
        depths = sorted({coarse[math.ceil(n * len(coarse) / DEPTHS) - 1] for n in range(1, DEPTHS + 1)})
        self.normalise = Normalise(spec)
        self.encoder = build_encoder(spec, features_only=True, out_indices=depths)
        self.width = sum(whole.feature_info.info[depth]["num_chs"] for depth in depths)
        self._multiple, self._stride = steps[depths[-1]], steps[depths[len(depths) // 2]]
        self._has_graph = has_graph(spec)
        self.encoder.register_load_state_dict_post_hook(_forget_int8_graph)

    def uses_int8(self, device: str) -> bool:
        """Return whether inference on this kind of device is in int8, which autocast does not change."""
        return self._has_graph and device == "cpu" and int8_available()

    def forward(self, image: Tensor, *, exact: bool = False) -> Tensor:
        """Return (D, h, w) features for (3, H, W) RGB from 0 to 1. The grid spans the image evenly."""
        tiles = self._tiles(image)
        maps = self._maps(tiles.flatten(0, 1), exact).unflatten(0, tiles.shape[:2])
        return maps.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)

    def at(
        self, image: Tensor, boxes: Tensor, probe: nn.Module | None = None, *, exact: bool = False
    ) -> Tensor:
        """Return the (N, D) vectors at the centres of (N, 4) boxes, or a linear `probe`'s output."""
        tiles, boxes = self._tiles(image), boxes.to(image)
        across, size = (
            boxes.new_tensor([tiles.shape[1], tiles.shape[0]]),
            boxes.new_tensor(image.shape[:0:-1]),
        )
        places = ((boxes[:, :2] + boxes[:, 2:]) / 2 / size).clamp(0.0, 0.9999) * across
        owners, tiles = places[:, 1].long() * tiles.shape[1] + places[:, 0].long(), tiles.flatten(0, 1)
        if not torch.compiler.is_exporting():  # Tiles without a centre need not be encoded.
            needed, owners = owners.unique(return_inverse=True)
            tiles = tiles[needed]
        maps = self._maps(tiles, exact).permute(0, 2, 3, 1)
        with torch.autocast(image.device.type, enabled=False):
            maps = probe(maps) if probe else maps
        # Stack the tiles in one column, and clamp each point so that it never samples a neighbouring tile.
        count, height, width = maps.shape[:3]
        x, y = (
            ((places[:, axis] - places[:, axis].floor()) * side).clamp(0.5, side - 0.5)
            for axis, side in enumerate((width, height))
        )
        grid = torch.stack([x / width, (y + owners * height) / (count * height)], 1) * 2 - 1
        column = maps.flatten(0, 1).permute(2, 0, 1)[None]
        return functional.grid_sample(column, grid[None, None], "bilinear", "border", False)[0, :, 0].T

    def _tiles(self, image: Tensor) -> Tensor:
        """Cut an image into (rows, columns, 3, height, width) tiles."""
        (rows, height), (columns, width) = (tiling(extent, self._multiple) for extent in image.shape[1:])
        fitted = functional.interpolate(image[None], (rows * height, columns * width), mode="bilinear")
        return fitted.reshape(3, rows, height, columns, width).permute(1, 3, 0, 2, 4)

    def _maps(self, tiles: Tensor, exact: bool) -> Tensor:
        if exact or self.training or torch.is_grad_enabled() or not self.uses_int8(tiles.device.type):
            return self._encoded(tiles)
        with _lock:
            if self.encoder not in _int8_graphs:
                _int8_graphs[self.encoder] = Graph(encoder_graph(self, in_int8=True))
            graph = _int8_graphs[self.encoder]
        grids = encode_tiles(graph, list(tiles.float().permute(0, 2, 3, 1).numpy()))
        return torch.from_numpy(grids).permute(0, 3, 1, 2)

    def _encoded(self, tiles: Tensor) -> Tensor:
        grid = [side // self._stride for side in tiles.shape[2:]]
        depths = self.encoder(self.normalise(tiles))
        return torch.cat(
            [functional.interpolate(d.float(), grid, mode="bilinear", antialias=True) for d in depths], 1
        )


def _forget_int8_graph(encoder: nn.Module, *_: Any) -> None:
    with _lock:
        _int8_graphs.pop(encoder, None)


@dataclass(frozen=True, eq=False)
class Frozen[F: (Embedder, PatchFeatures)]:
    """Builds the module on first use, which a resumed run may never reach, and anew in another process."""

    kind: type[F]
    encoder: Encoder
    device: str

    def __call__(self) -> F:
        return self._module

    @cached_property
    def _module(self) -> F:
        torch.manual_seed(0)
        spec = self.encoder.spec
        if self.encoder.weights and has_graph(spec):  # Drawing random weights would take a while.
            spec = spec.model_copy(update={"arguments": spec.arguments | {"weight_init": "skip"}})
        module = self.kind(spec)
        self.encoder.load_into(module.encoder)
        return Device.choose(self.device).place(module).eval().requires_grad_(False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self.kind, self.encoder, self.device)
