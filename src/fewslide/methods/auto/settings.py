"""The settings of `auto`."""

from typing import Annotated, Literal

from pydantic import Field

from fewslide.planning.plan import Plan
from fewslide.study.fields import Count, NamedSection, Positive, Share

AUTO_WINDOW = 448
"""The side of the windows that `auto.windows` counts."""


class AutoSettings(NamedSection):
    KEY = "auto"

    detector: Literal["auto", "light", "voting"] = "auto"
    coarsen: bool = True
    windows: Count = 400
    expert_share: Share = 0.7
    step_share: Positive = 2.5
    pseudo_share: Annotated[float, Field(gt=0, lt=1)] = 0.6

    def pool_windows(self, plan: Plan) -> int:
        return max(round(self.windows * plan.pool_factor), 1)

    def pool_pixels(self, plan: Plan) -> int:
        """Return the area of the unannotated slides that gets pseudo-labels."""
        return self.pool_windows(plan) * AUTO_WINDOW**2
