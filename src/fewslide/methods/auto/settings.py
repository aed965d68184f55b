"""The settings of `auto`."""

from typing import Annotated, Literal

from pydantic import Field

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

    def pool_pixels(self, speed: int) -> int:
        """Return the area of the unannotated slides that gets pseudo-labels, at the plan's `speed`."""
        return self.windows * speed * AUTO_WINDOW**2
