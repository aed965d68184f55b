"""Building a detector from its config."""

from collections.abc import Sequence

from fewslide.models.bundle import ModelConfig
from fewslide.models.features import PatchFeatures
from fewslide.models.networks import Network
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.second_opinion import WithSecondOpinion

OUTPUT_NAMES: Sequence[str] = ("boxes", "objectness", "classes")


def build(config: ModelConfig) -> Network:
    if config.architecture.startswith("yolo"):
        from fewslide.tasks.detection.yolo import YoloDetector  # It needs an extra.

        return YoloDetector(config.architecture, len(config.classes))
    detector = LightDetector(config.encoder, len(config.classes), config.max_stride)
    if spec := config.second_opinion:
        return WithSecondOpinion(detector, PatchFeatures(spec.encoder), spec)
    return detector
