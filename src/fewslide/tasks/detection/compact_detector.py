"""The default detector of small objects: the first stages of MobileNetV4, which stay at a stride of 8."""

from typing import Any

from torch import nn

from fewslide.errors import InputError
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.named_encoders import ENCODERS
from fewslide.models.networks import CompactHead, MapHead
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.settings import COMPACT_ENCODER

DENSE_STAGE = 2
"""The stage that would step from a stride of 8 to 16, which is too coarse to tell touching cells apart."""


class CompactDetector(LightDetector):
    """Gives the maps of the light detector for a quarter of its arithmetic."""

    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int, rays: int = 0) -> None:
        if spec.architecture != ENCODERS[COMPACT_ENCODER].architecture:
            raise InputError(
                f"The compact detector needs the encoder {COMPACT_ENCODER}, and not {spec.architecture}. "
                'For another encoder, set network.architecture = "light".'
            )
        super().__init__(spec, classes, max_stride, rays)
        encoder: Any = self.encoder
        if max_stride <= 16:  # timm would run the later stages, and discard their maps.
            del encoder.blocks[DENSE_STAGE + 1 :]
        for layer in encoder.blocks[DENSE_STAGE].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)

    @staticmethod
    def build_head(encoder: Any, outputs: int, stride: int) -> MapHead:
        return CompactHead(encoder.feature_info.channels()[1:], outputs)
