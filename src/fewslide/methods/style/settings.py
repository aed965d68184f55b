"""The settings of style transfer."""

from typing import Annotated, Literal

from pydantic import Field

from fewslide.study.fields import Count, NamedSection, Positive, Share, Side, Weight, Whole


class StyleSettings(NamedSection):
    KEY = "style"

    augment: bool = False
    shared: bool = True
    filters: Count = 8
    levels: Count = 2
    blocks: Whole = 1
    instance_norm: bool = False
    critic_filters: Count = 32
    critic_layers: Count = 2
    tile: Side = 32
    batch: Count = 8
    steps: Count | None = 900
    max_lengths: Count = 4
    epochs: Count = 100
    learning_rate: Positive = 7e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    cycle_weight: Weight = 1.0
    cycle_worst_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    identity_weight: Weight = 0.5
    residual_weight: Weight = 0.2
    min_ssim: Share = 0.9


PAPER_STYLE = {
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
    "learning_rate": 0.0001,
    "schedule": "constant",
}
