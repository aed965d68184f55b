"""What a detector hands on to a training that continues from it."""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

from torch import Tensor

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.radii import RAYS
from fewslide.models.bundle import ModelConfig
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.tasks.detection.settings import VOTING
from fewslide.tasks.detection.voting_detector import SUBCELLS


def required_settings(earlier: ModelConfig) -> dict[str, Any]:
    if earlier.architecture == VOTING:
        return {"method": "auto", "auto.detector": VOTING, "network.architecture": "light"}
    return {"network.architecture": earlier.architecture, "auto.detector": "light"}


def encoders(earlier: ModelConfig) -> dict[str, EncoderSpec]:
    if earlier.architecture == VOTING:
        return {"encoder": earlier.encoder}
    own = {} if earlier.architecture.startswith("yolo") else {"network.encoder": earlier.encoder}
    return own | ({"encoder": earlier.second_opinion.encoder} if earlier.second_opinion else {})


def trained_weights(earlier: ModelConfig, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The object classifier is left out: it is a ridge regression, which is solved anew."""
    prefix = "head." if earlier.architecture == VOTING else "detector." if earlier.second_opinion else ""
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def output_channels(config: ModelConfig) -> dict[str, list[Hashable]]:
    classes: list[Hashable] = [normalise_name(name) for name in config.classes]
    if config.architecture.startswith("yolo"):
        return {f"yolo.model.22.cv3.{level}.2": classes for level in range(3)}
    channels = [*product(["box"], range(5)), *classes, *product(["radius"], range(RAYS * config.outlines))]
    if config.architecture == VOTING:
        return {"out": list(product(channels, range(SUBCELLS**2)))}
    return {"head.out": channels}


def with_calibration_of(earlier: ModelConfig, config: ModelConfig) -> ModelConfig:
    """The shifts of a detector with an object classifier do not hold for one without, nor the reverse."""

    def by_name(values: Sequence[Any]) -> list[Any]:
        known = dict(zip(map(normalise_name, earlier.classes), values, strict=False))
        return [known.get(normalise_name(name), 0) for name in config.classes] if values else []

    update: dict[str, Any] = {"confidence": earlier.confidence}
    if bool(earlier.second_opinion) == bool(config.second_opinion):
        update["class_shifts"] = [float(shift) for shift in by_name(earlier.class_shifts)]
        update["calibration_counts"] = by_name(earlier.calibration_counts)
    return config.model_copy(update=update)
