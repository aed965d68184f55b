"""The networks. Each takes (B, 3, H, W) RGB from 0 to 1, with sides that are multiples of 32."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.errors import InputError
from fewslide.models.encoders import EncoderSpec, build_encoder

SIDE_MULTIPLE = 32
RUNNERS_UP_BELOW = 0.05
"""Asked for this confidence or less, as for AP, a detector gives a box for each class that it may have."""
Objects = tuple[Tensor, Tensor, Tensor]
"""Of one image: (N, 4) boxes, how sure a detector is that each is an object, and (N, C) class shares."""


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
        """The part whose output, or the last of whose outputs, is the deepest map."""
        return self.encoder

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        """For each image, (C, H, W) class scores or (N, 6) boxes of `confidence` or more.

        A box is left, top, right, bottom, confidence and class.
        """
        raise NotImplementedError

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        """Outputs whose shapes follow from the input's alone: (B, C, H, W) class scores, or batched Objects.

        Every cell of a detector then counts as an object, with a sureness of 0 where a neighbour outdoes it.
        """
        raise NotImplementedError


class Shortcut(NamedTuple):
    """A faster way to a network's maps, for images of one shape."""

    shape: tuple[int, ...]
    run: Callable[[Tensor], Tensor]


class Mapped(Network):
    """A network whose heavy work is one tensor of maps, with no branch on the pixels: it can be compiled."""

    shortcut: Shortcut | None = None

    def compute_maps(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def maps(self, images: Tensor) -> Tensor:
        if self.shortcut and self.shortcut.shape == images.shape:
            return self.shortcut.run(images)
        return self.compute_maps(images)


class Pyramid(nn.Module):
    """A narrow feature pyramid that turns an encoder's maps into `outputs` maps at `stride`."""

    WIDTH = 64

    def __init__(self, encoder: Any, outputs: int, stride: int) -> None:
        super().__init__()
        reductions, channels = encoder.feature_info.reduction(), encoder.feature_info.channels()
        self._used = [index for index, reduction in enumerate(reductions) if reduction >= stride]
        self._stride = stride
        self.lateral = nn.ModuleList(self._layer(channels[index], 1) for index in self._used)
        self.mix = nn.Sequential(self._layer(self.WIDTH, 3), nn.ReLU(), self._layer(self.WIDTH, 3), nn.ReLU())
        self.out = nn.Conv2d(self.WIDTH, outputs, 1)

    def _layer(self, channels: int, side: int) -> nn.Module:
        convolution = nn.Conv2d(channels, self.WIDTH, side, padding=side // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(self.WIDTH))

    def forward(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        levels = [layer(maps[index]) for layer, index in zip(self.lateral, self._used, strict=True)]
        merged = levels.pop()
        for level in reversed(levels):
            merged = level + _resized(merged, level.shape[2:])
        mixed = self.mix(_resized(merged, [side // self._stride for side in size]))
        with torch.autocast(mixed.device.type, enabled=False):  # bf16 is too coarse for peaks and box edges.
            return self.out(mixed.float())


def _resized(maps: Tensor, size: Any) -> Tensor:
    return (
        maps if tuple(size) == maps.shape[2:] else functional.interpolate(maps, tuple(size), mode="bilinear")
    )


class Light(Mapped):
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
        self.head = Pyramid(self.encoder, outputs, stride)

    def compute_maps(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        patch = self.encoder.feature_info.reduction()[-1]  # A transformer needs whole patches.
        fitted = _resized(images, [math.ceil(side / patch) * patch for side in (height, width)])
        return self.head(self.encoder(self.normalise(fitted)), (height, width))


class Segmenter(Mapped):
    """`forward` gives (B, C, H, W) logits."""

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        return list(self.dense(images)[0])

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return (self(images).float().softmax(1),)


class LightSegmenter(Light, Segmenter):
    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int) -> None:
        super().__init__(spec, classes, 8, max_stride)

    def forward(self, images: Tensor) -> Tensor:
        return _resized(self.maps(images).contiguous(), images.shape[2:])

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return (_resized(self.maps(images).softmax(1).contiguous(), images.shape[2:]),)


class UnetPlusPlus(Segmenter):
    def __init__(self, spec: EncoderSpec, classes: int) -> None:
        from segmentation_models_pytorch import UnetPlusPlus as Published  # Slow to import.

        super().__init__()
        self.normalise = Normalise(spec)
        try:
            published = Published(f"tu-{spec.architecture}", encoder_weights=None, classes=classes)
        except (ValueError, IndexError, RuntimeError) as error:
            raise InputError(
                f"UNet++ needs an encoder with five scales, which {spec.architecture} is not. "
                "Choose a convolutional one, or the light architecture."
            ) from error
        self.encoder = published.encoder.model
        self.decoder, self.head = published.decoder, published.segmentation_head

    def forward(self, images: Tensor) -> Tensor:
        return self.maps(images)

    def compute_maps(self, images: Tensor) -> Tensor:
        images = self.normalise(images)
        return self.head(self.decoder([images, *self.encoder(images)]))


class LightDetector(Light):
    """An anchor-free detector. Each cell of 4 px holds a centre logit, a box, and class logits."""

    STRIDE = 4

    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int) -> None:
        super().__init__(spec, 5 + classes, self.STRIDE, max_stride)
        nn.init.normal_(self.head.out.weight, std=0.01)
        self.head.out.bias = nn.Parameter(torch.tensor([-3.0] + [0.0] * (4 + classes)))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Centre logits (B, h, w), boxes in image pixels (B, h, w, 4), and class logits (B, h, w, C)."""
        maps = self.maps(images).permute(0, 2, 3, 1)
        ys, xs = ((torch.arange(side, device=maps.device) + 0.5) * self.STRIDE for side in maps.shape[1:3])
        cells = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)
        # Sizes are logarithms, and shifts are shares of the size, so that one head fits objects of any size.
        halves = 16 * maps[..., 3:5].clamp(-4, 5).exp()
        centres = cells + maps[..., 1:3] * halves
        return maps[..., 0], torch.cat([centres - halves, centres + halves], dim=-1), maps[..., 5:]

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        centre, boxes, logits = self(images)
        peaks = centre == functional.max_pool2d(centre, 3, 1, 1)
        return boxes.flatten(1, 2), (centre.sigmoid() * peaks).flatten(1), logits.softmax(-1).flatten(1, 2)

    def objects(self, images: Tensor, confidence: float) -> list[Objects]:
        boxes, sure, shares = self.dense(images)
        return [(boxes[n][kept], sure[n][kept], shares[n][kept]) for n, kept in enumerate(sure >= confidence)]

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        return [box_rows(*found, confidence) for found in self.objects(images, confidence)]


def box_rows(boxes: Tensor, sure: Tensor, shares: Tensor, confidence: float) -> Tensor:
    """Objects as the rows that `Network.infer` gives."""
    scores = sure[:, None] * shares
    wanted = scores >= confidence
    if confidence > RUNNERS_UP_BELOW:
        wanted &= functional.one_hot(shares.argmax(1), shares.shape[1]).bool()
    index, classes = wanted.nonzero().T
    return torch.column_stack([boxes[index], scores[index, classes], classes])
