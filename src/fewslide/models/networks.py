"""The networks. Each takes (B, 3, H, W) RGB from 0 to 1, with sides that are multiples of 32."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import build_encoder
from fewslide.models.excitation import local_means, replace_excitation


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Network(nn.Module):
    """What the training loop and the tiled predictor need of a network."""

    encoder: Any

    @property
    def backbone(self) -> nn.Module:
        """The module that gives the deepest feature map, for Grad-CAM."""
        return self.encoder

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        """Return for each image (C, H, W) class scores, or (N, 6) boxes of `confidence` or more.

        A box is left, top, right, bottom, confidence and class, and then the radii of any outline.
        """
        raise NotImplementedError

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return outputs of fixed shapes, for export: (B, C, H, W) class scores, or batched Objects.

        Every cell of a detector then counts as an object, with an objectness of 0 unless it is a local peak.
        """
        raise NotImplementedError

    def graphs(self) -> dict[str, Any]:
        """Return the OpenVINO graphs that the task's `graphs.inference` runs, by name."""
        raise NotImplementedError


class CompiledForward(NamedTuple):
    """A compiled `compute_maps`, for images of one shape."""

    shape: tuple[int, ...]
    run: Callable[[Tensor], Tensor]


class CompilableNetwork(Network):
    """A network that can be compiled: its heavy work is `compute_maps`, which never branches on pixels."""

    compiled: CompiledForward | None = None

    def compute_maps(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def maps(self, images: Tensor) -> Tensor:
        if self.compiled and self.compiled.shape == images.shape:
            return self.compiled.run(images)
        return self.compute_maps(images)


def convolution(inputs: int, outputs: int, side: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class MapHead(nn.Module):
    """Turns an encoder's maps into a network's output maps."""

    lateral: nn.ModuleList
    out: nn.Conv2d

    def mixed(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        """Return the input of `out`, for the encoder's `maps` of an image of `size`."""
        raise NotImplementedError

    def merged(self, maps: list[Tensor]) -> Tensor:
        """Pass each map through its lateral layer, and add them up from the coarsest to the finest."""
        levels = [layer(level) for layer, level in zip(self.lateral, maps, strict=True)]
        merged = levels.pop()
        for level in reversed(levels):
            merged = level + resized(merged, level.shape[2:])
        return merged

    def forward(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        mixed = self.mixed(maps, size)
        return in_fp32(self.out, mixed)


class FPN(MapHead):
    """A narrow feature pyramid that turns an encoder's maps into `outputs` maps at `stride`."""

    WIDTH = 64

    def __init__(self, encoder: Any, outputs: int, stride: int) -> None:
        super().__init__()
        reductions, channels = encoder.feature_info.reduction(), encoder.feature_info.channels()
        self._used = [index for index, reduction in enumerate(reductions) if reduction >= stride]
        self._stride, width = stride, self.WIDTH
        self.lateral = nn.ModuleList(convolution(channels[index], width, 1) for index in self._used)
        self.mix = nn.Sequential(
            convolution(width, width, 3), nn.ReLU(), convolution(width, width, 3), nn.ReLU()
        )
        self.out = nn.Conv2d(width, outputs, 1)

    def mixed(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        merged = self.merged([maps[index] for index in self._used])
        return self.mix(resized(merged, [side // self._stride for side in size]))


def in_fp32(layer: nn.Module, maps: Tensor) -> Tensor:
    """Apply a network's last layer without autocast, since bf16 is too coarse for peaks and box edges."""
    if torch.compiler.is_exporting():  # The block below would take seconds to inline.
        return layer(maps)
    with torch.autocast(maps.device.type, enabled=False):
        return layer(maps.float())


class CompactHead(MapHead):
    """Mixes an encoder's deep maps at a stride of 8, and refines them narrowly with its map of stride 4."""

    WIDTH, FINE_WIDTH = 96, 32

    def __init__(self, channels: list[int], outputs: int) -> None:
        super().__init__()
        wide, narrow = self.WIDTH, self.FINE_WIDTH
        self.lateral = nn.ModuleList(convolution(count, wide, 1) for count in channels[1:])
        self.mix = nn.Sequential(convolution(wide, wide, 3), nn.ReLU(), convolution(wide, narrow, 1))
        self.fine = convolution(channels[0], narrow, 1)
        self.refine = nn.Sequential(nn.ReLU(), convolution(narrow, narrow, 3), nn.ReLU())
        self.out = nn.Conv2d(narrow, outputs, 1)

    def mixed(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        fine, deep = self.fine(maps[1]), self.mix(self.merged(maps[2:]))
        return self.refine(fine + resized(deep, fine.shape[2:]))


def resized(maps: Tensor, size: Any) -> Tensor:
    return (
        maps if tuple(size) == maps.shape[2:] else functional.interpolate(maps, tuple(size), mode="bilinear")
    )


class Light(CompilableNetwork):
    """Any timm encoder, up to its maps of `max_stride`, under a feature pyramid."""

    def __init__(self, spec: EncoderSpec, outputs: int, stride: int, max_stride: int) -> None:
        super().__init__()
        self.normalise = Normalise(spec)
        with torch.device("meta"):
            whole: Any = build_encoder(spec, features_only=True)
        stages = whole.feature_info
        fine = [
            i for i, step in zip(stages.out_indices, stages.reduction(), strict=True) if step <= max_stride
        ]
        self.encoder = build_encoder(spec, features_only=True, out_indices=fine or stages.out_indices)
        self._takes_means = replace_excitation(self.encoder)
        self.head = self.build_head(self.encoder, outputs, stride)

    @staticmethod
    def build_head(encoder: Any, outputs: int, stride: int) -> MapHead:
        return FPN(encoder, outputs, stride)

    def compute_maps(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        patch = self.encoder.feature_info.reduction()[-1]  # A transformer needs whole patches.
        fitted = resized(images, [(side + patch - 1) // patch * patch for side in (height, width)])
        with local_means(fitted) if self._takes_means and not self.training else nullcontext():
            return self.head(self.encoder(self.normalise(fitted)), (height, width))
