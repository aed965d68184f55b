"""The defaults of segmentation, and the settings that it refuses."""

from collections.abc import Mapping, Sequence
from typing import Any

from fewslide.study.fields import NamedSection
from fewslide.study.settings import Settings

PRESETS: Mapping[str, Mapping[str, Any]] = {
    "default": {},
    "paper": {
        "method": "swarm",
        "encoder": "uni",
        "network": {"architecture": "unet++", "encoder": "efficientnet-b0"},
        "training": {
            "tile": 512,
            "tile_overlap": 128,
            "sampling": "grid",
            "encoder_rate": 1.0,
            "frozen_stride": 0,
            "frozen_norm": False,
            "batch": 4,
            "epochs": 36,
            "learning_rate": 0.0005,
            "schedule": "step",
            "weight_decay": 0.0,
            "class_weighting": 1.0,
            "stain_jitter": 0.0,
            "zoom_jitter": 0.0,
            "keep": "best",
        },
        "pseudo": {"from_teacher": False, "max_windows": 0},
        "prediction": {"window": 512, "overlap": 128},
    },
}
SECTIONS: Sequence[type[NamedSection]] = ()
COMPACT, COMPACT_ENCODER = "compact", "efficientnet-b0"
ARCHITECTURES: Sequence[str] = (COMPACT, "light", "unet++")
COMPACT_DEFAULTS: Mapping[str, Any] = {
    "network": {"architecture": COMPACT, "encoder": COMPACT_ENCODER},
    "training": {
        "tile": 160,
        "epochs": 4,
        "optimizer": "muon",
        "learning_rate": 0.002,
        "encoder_rate": 0.5,
        "frozen_stride": 4,
    },
    "prediction": {"overlap": 64},
    "auto": {"windows": 300, "step_share": 1.5},
}


def implied_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The compact segmenter is the default of `auto`, unless the study chooses a network or lists swarms."""
    network = given.get("network", {})
    if not isinstance(network, Mapping):
        return {}
    is_auto = given.get("method", "auto") == "auto" and given.get("preset") != "paper"
    chooses = network.get("encoder", COMPACT_ENCODER) != COMPACT_ENCODER or network.get("frozen")
    usual = COMPACT if is_auto and not chooses and not given.get("swarms") else None
    return dict(COMPACT_DEFAULTS) if network.get("architecture", usual) == COMPACT else {}


def check(settings: Settings) -> None:
    if len(settings.classes) < 2:
        raise ValueError("segmentation needs two classes or more; add one for all else, as the fill_class")
    if settings.pseudo.threshold is not None:
        raise ValueError("pseudo.threshold is for detection; a segmenter's pseudo-labels have no threshold")


def highlighted_class(settings: Settings) -> int:
    return settings.expert_indices[0]
