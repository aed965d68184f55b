"""The default detector of small objects: the first stages of MobileNetV4, which stay at a stride of 8."""

from typing import Any

from torch import Tensor, nn

from fewslide.errors import InputError
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.named_encoders import ENCODERS
from fewslide.models.networks import MapHead, convolution, resized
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
