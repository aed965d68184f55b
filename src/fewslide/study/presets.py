"""What each preset changes in the defaults of `settings`, for each task."""

from typing import Any

_ALL_LAYERS = {"encoder_rate": 1.0, "frozen_stride": 0, "frozen_norm": False}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("segment", "default"): {},
    ("detect", "default"): {
        "network": {"encoder": "resnet18"},
        "auto": {"windows": 240, "expert_share": 0.6, "step_share": 1.0, "pseudo_share": 0.5},
        "pseudo": {"teach_classes": False, "share": 0.3, "step_share": 1.5, "rate_share": 1.0},
        "training": {
            "epochs": 40,
            "learning_rate": 2e-3,
            "oversample": 4,
            "encoder_rate": 1.0,
            "frozen_stride": 2,
            "density_jitter": 0.3,
        },
    },
    ("segment", "paper"): {
        "method": "swarm",
        "encoder": "uni",
        "network": {"architecture": "unet++", "encoder": "efficientnet-b0"},
        "training": {
            "tile": 512,
            "tile_overlap": 128,
            "sampling": "grid",
            **_ALL_LAYERS,
            "batch": 4,
            "epochs": 36,
            "learning_rate": 5e-4,
            "schedule": "step",
            "weight_decay": 0.0,
            "class_weighting": 1.0,
            "stain_jitter": 0.0,
            "zoom_jitter": 0.0,
            "keep": "best",
        },
        "pseudo": {"from_teacher": False, "max_windows": 0},
        "swarm": {"max_tiles": 0, "from_generalist": False},
        "prediction": {"window": 512, "overlap": 128},
    },
    ("detect", "paper"): {
        "method": "pseudo-label",
        "validation_share": 1 / 3,
        "network": {"architecture": "yolov8l"},
        "training": {
            "tile": 640,
            "tile_scales": [680 / 640, 1.5, 2.0],
            "sampling": "grid",
            **_ALL_LAYERS,
            "batch": 64,
            "epochs": 500,
            "patience": 50,
            "keep": "best",
            "stain_jitter": 0.0,
            "zoom_jitter": 0.0,
        },
        "pseudo": {"threshold": 0.5, "max_windows": 0, "artefacts": False},
        "style": {
            "shared": False,
            "filters": 32,
            "levels": 4,
            "blocks": 5,
            "instance_norm": True,
            "critic_filters": 64,
            "critic_layers": 3,
            "tile": 640,
            "batch": 4,
            "steps": None,
            "cycle_weight": 10.0,
            "learning_rate": 1e-4,
            "schedule": "constant",
        },
        "prediction": {"scales": [1.5, 2.0]},
    },
}
