"""The segmenters. Each gives (B, C, H, W) logits."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fewslide.errors import InputError
from fewslide.models.bundle import ModelConfig
from fewslide.models.conversion import window_graph
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.named_encoders import ENCODERS
from fewslide.models.networks import (
    CompactHead,
    CompilableNetwork,
    Light,
    MapHead,
    Network,
    Normalise,
    resized,
)
from fewslide.tasks.segmentation.folding import FoldedBlock
from fewslide.tasks.segmentation.settings import COMPACT, COMPACT_ENCODER

OUTPUT_NAMES: Sequence[str] = ("scores",)


class Segmenter(CompilableNetwork):
    """`forward` gives (B, C, H, W) logits."""

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        return list(self.dense(images)[0])

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return (self(images).float().softmax(1),)

    def graphs(self) -> dict[str, Any]:
        return {"scores": window_graph(self, self.dense)}


class LightSegmenter(Light, Segmenter):
    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int) -> None:
        super().__init__(spec, classes, 8, max_stride)

    def forward(self, images: Tensor) -> Tensor:
        return resized(self.maps(images).contiguous(), images.shape[2:])

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        return (resized(self.maps(images).softmax(1).contiguous(), images.shape[2:]),)


class CompactSegmenter(LightSegmenter):
    """EfficientNet without its last stages, which cost most, under a head that predicts every 4 px."""

    MAX_STRIDE, STAGES = 16, 5

    def __init__(self, spec: EncoderSpec, classes: int) -> None:
        if spec.architecture != ENCODERS[COMPACT_ENCODER].architecture:
            raise InputError(
                f"The compact segmenter needs the encoder {COMPACT_ENCODER}, and not {spec.architecture}. "
                'For another encoder, set network.architecture = "light".'
            )
        super().__init__(spec, classes, self.MAX_STRIDE)
        del self.encoder.blocks[self.STAGES :]  # timm would run them, and discard their maps.

    @staticmethod
    def build_head(encoder: Any, outputs: int, stride: int) -> MapHead:
        return CompactHead(encoder.feature_info.channels()[1:], outputs)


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

    def graphs(self) -> dict[str, Any]:
        return Segmenter.graphs(self.folded())

    def folded(self) -> UnetPlusPlus:
        """Return a copy that gives the same scores faster, and cannot be trained."""
        twin = copy.deepcopy(self).eval()
        twin.decoder.blocks.update({name: FoldedBlock(own) for name, own in twin.decoder.blocks.items()})
        return twin


def build(config: ModelConfig) -> Network:
    if config.architecture == "unet++":
        return UnetPlusPlus(config.encoder, len(config.classes))
    if config.architecture == COMPACT:
        return CompactSegmenter(config.encoder, len(config.classes))
    return LightSegmenter(config.encoder, len(config.classes), config.max_stride)
