"""The settings of `swarm`."""

from typing import Annotated, Literal

from pydantic import Field

from fewslide.study.fields import Count, NamedSection, Share, Side, Whole


class SwarmSettings(NamedSection):
    KEY = "swarm"

    k: Count = 5
    tumour_share: Share = 0.6
    distance: Literal["cosine", "l1", "l2"] = "cosine"
    matching: Literal["nearest", "random"] = "nearest"
    min_similarity: float | None = None
    tile: Side = 224
    max_tiles: Whole = 100
    from_generalist: bool = True
    step_share: Share = 0.05
    expert_validation: Annotated[float, Field(gt=0, lt=1)] = 0.1
