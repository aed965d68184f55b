"""The defaults of detection, and its own settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from fewslide.study.fields import NamedSection, Share, Weight
from fewslide.study.settings import Settings


class YoloSettings(NamedSection):
    """Passed to Ultralytics under these names."""

    KEY = "yolo"

    box: Weight = 7.5
    cls: Weight = 0.5
    dfl: Weight = 1.5
    hsv_h: Share = 0.2
    degrees: Weight = 90.0
    flipud: Share = 0.5


COMPACT, COMPACT_ENCODER, LIGHT_ENCODER = "compact", "mobilenetv4-s", "resnet18"
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "default": {
        "network": {"encoder": LIGHT_ENCODER},
        "pseudo": {"teach_classes": False, "share": 0.3, "step_share": 1.5, "rate_share": 1.0},
        "training": {
            "epochs": 40,
            "learning_rate": 0.002,
            "oversample": 4,
            "encoder_rate": 1.0,
            "frozen_stride": 2,
            "density_jitter": 0.3,
        },
    },
    "paper": {
        "method": "pseudo-label",
        "validation_share": 1 / 3,
        "network": {"architecture": "yolov8l"},
        "training": {
            "tile": 640,
            "tile_scales": [680 / 640, 1.5, 2.0],
            "sampling": "grid",
            "encoder_rate": 1.0,
            "frozen_stride": 0,
            "frozen_norm": False,
            "batch": 64,
            "epochs": 500,
            "patience": 50,
            "keep": "best",
            "stain_jitter": 0.0,
            "zoom_jitter": 0.0,
        },
        "pseudo": {"threshold": 0.5, "max_windows": 0, "artefacts": False},
        "prediction": {"scales": [1.5, 2.0]},
    },
}
SECTIONS: Sequence[type[NamedSection]] = (YoloSettings,)
VOTING = "voting"
ARCHITECTURES: Sequence[str] = (
    COMPACT,
    "light",
    VOTING,
    "yolov8n",
    "yolov8s",
    "yolov8m",
    "yolov8l",
    "yolov8x",
)


def implied_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    network, usual = given.get("network"), Settings.model_fields["encoder"].default
    if isinstance(network, Mapping) and str(network.get("architecture")).startswith("yolo"):
        implied["method"] = "pseudo-label"
    is_auto = given.get("method", implied.get("method", "auto")) == "auto" and given.get("preset") != "paper"
    if not is_auto and str(given.get("encoder", usual)).strip().lower() != usual:
        implied["network"] = {"encoder": given["encoder"]}  # As in the paper's control.
    if _asks_for_compact(given, is_auto):
        implied["network"] = {"architecture": COMPACT, "encoder": COMPACT_ENCODER}
        implied["training"] = {"frozen_norm": False}  # Its strides differ from those of the pretraining.
    return implied


def _asks_for_compact(given: Mapping[str, Any], is_auto: bool) -> bool:
    """It is the default of `auto` alone, since it needs a teacher. A study's own choice of network holds."""
    network = given.get("network", {})
    if not isinstance(network, Mapping):
        return False
    if "architecture" in network:
        return network["architecture"] == COMPACT
    return (
        is_auto and network.get("encoder", COMPACT_ENCODER) == COMPACT_ENCODER and not network.get("frozen")
    )


def check(settings: Settings) -> None:
    if settings.network.architecture == VOTING:
        raise ValueError(f'only the method auto trains that network. Set auto.detector = "{VOTING}" instead')
    if settings.swarms:
        raise ValueError("swarms are for segmentation")


def highlighted_class(settings: Settings) -> int:
    return 0
