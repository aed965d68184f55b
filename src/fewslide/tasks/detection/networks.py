"""Building a detector from its config."""

from collections.abc import Sequence

from fewslide.annotations.radii import RAYS
from fewslide.models.bundle import ModelConfig
from fewslide.models.features import PatchFeatures
from fewslide.models.networks import Network
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.second_opinion import WithSecondOpinion
from fewslide.tasks.detection.settings import VOTING
from fewslide.tasks.detection.voting_detector import VotingDetector

OUTPUT_NAMES: Sequence[str] = ("boxes", "objectness", "classes")


def build(config: ModelConfig) -> Network:
    if config.architecture.startswith("yolo"):
        from fewslide.tasks.detection.yolo import YoloDetector  # It needs an extra.

        return YoloDetector(config.architecture, len(config.classes))
    classes, rays = len(config.classes), RAYS * config.outlines
    detector: Detector
    if config.architecture == VOTING:
        detector = VotingDetector(PatchFeatures(config.encoder), classes, rays)
    else:
        detector = LightDetector(config.encoder, classes, config.max_stride, rays)
        if spec := config.second_opinion:
            detector = WithSecondOpinion(detector, PatchFeatures(spec.encoder), spec)
    detector.class_shifts = config.class_shifts
    return detector
