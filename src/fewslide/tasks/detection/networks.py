"""Building a detector from its config."""

from collections.abc import Sequence

from fewslide.annotations.radii import RAYS
from fewslide.models.bundle import ModelConfig
from fewslide.models.features import PatchFeatures
from fewslide.models.networks import Network
from fewslide.tasks.detection.compact_detector import CompactDetector
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.second_opinion import WithSecondOpinion
from fewslide.tasks.detection.settings import COMPACT, VOTING
from fewslide.tasks.detection.voting_detector import VotingDetector

OUTPUT_NAMES: Sequence[str] = ("boxes", "objectness", "classes")


def build(config: ModelConfig) -> Network:
    if config.architecture.startswith("yolo"):
        from fewslide.tasks.detection.yolo import YoloDetector  # It needs an extra.

        return YoloDetector(config.architecture, len(config.classes))
    detector: Detector
    if config.architecture == VOTING:
        detector = VotingDetector(PatchFeatures(config.encoder), len(config.classes), RAYS * config.outlines)
    else:
        detector = light_detector(
            CompactDetector if config.architecture == COMPACT else LightDetector, config
        )
        if spec := config.second_opinion:
            detector = WithSecondOpinion(detector, PatchFeatures(spec.encoder), spec)
    detector.class_shifts = config.class_shifts
    return detector


def light_detector(kind: type[LightDetector], config: ModelConfig) -> LightDetector:
    return kind(config.encoder, len(config.classes), config.max_stride, RAYS * config.outlines)
