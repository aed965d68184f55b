"""The rules that turn a slide's measurements into reasons for doubt."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.flags.appearance import Appearance, appearance_of
from fewslide.inference.domain import NOTED_ENLARGEMENT, Domain
from fewslide.models.bundle import ModelConfig, read_config
from fewslide.models.provenance import Provenance
from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide
from fewslide.tasks import TASKS


class Reason(StrEnum):
    OUT_OF_FOCUS = "out of focus"
    FADED = "faded"
    ANOTHER_STAIN = "another stain"
    UNLIKE = "unlike all that the model learnt from"
    UNCERTAIN = "mostly uncertain"
    LITTLE_TISSUE = "little tissue"
    UNREADABLE = "partly unreadable"


TOO_LOW = {
    "sharpness": (0.18, Reason.OUT_OF_FOCUS),
    "depth": (0.35, Reason.FADED),
    "magenta": (0.2, Reason.ANOTHER_STAIN),
    "blueness": (0.75, Reason.ANOTHER_STAIN),
    "dark_blueness": (0.6, Reason.ANOTHER_STAIN),
}
TOO_HIGH = {
    "grain": (0.12, Reason.UNLIKE),
    "direction": (0.35, Reason.OUT_OF_FOCUS),
    "stripes": (0.25, Reason.UNLIKE),
    "depth": (0.6, Reason.UNLIKE),
    "background": (0.25, Reason.UNLIKE),
    "magenta": (0.4, Reason.ANOTHER_STAIN),
    "blueness": (0.6, Reason.ANOTHER_STAIN),
    "other_hues": (0.15, Reason.ANOTHER_STAIN),
    "dark_magenta": (0.12, Reason.ANOTHER_STAIN),
    "hue_correlation": (0.95, Reason.ANOTHER_STAIN),
}
"""How far each measure may lie outside its usual range, and the reason that is given beyond that."""
SHARP_ENOUGH = -1.65
"""A sharper slide is in focus, even if the model's slides were sharpened or shrunk without smoothing."""
LITTLE_MM2, LITTLE_SHARE = 1.0, 0.1
"""Tissue is little if it is under both. So neither a biopsy nor a small field that is full of it is."""


class Flags(NamedTuple):
    reasons: list[Reason]
    uncertain_share: float | None
    """The share of the tissue, or of the objects, of which the model is not sure."""

    def columns(self) -> dict[str, str | float | None]:
        share = None if self.uncertain_share is None else round(self.uncertain_share, 4)
        return {"flags": "; ".join(self.reasons), "uncertain share": share}


@dataclass(frozen=True)
class Flagger:
    """Finds the flags of slides for one model."""

    config: ModelConfig
    usual: Mapping[str, tuple[float, float]]
    """The range of each measure on the slides that taught it. A measure with no range is not judged."""
    finest_mpp: float

    @classmethod
    def of(cls, model: Path) -> Flagger:
        provenance = Provenance.read(model)
        return cls(read_config(model), provenance.appearance if provenance else {}, Domain.of(model).mpp)

    def flags(self, slide: Slide, predicted: Labels, is_partly_unreadable: bool = False) -> Flags:
        view = slide.at(self.config.mpp)
        share = TASKS[self.config.task].confidence.uncertain_share(predicted, view, self.config)
        found = self.reasons_in_pixels(slide)
        if share is not None and share > 0.5:
            found.add(Reason.UNCERTAIN)
        if is_partly_unreadable:
            found.add(Reason.UNREADABLE)
        return Flags([reason for reason in Reason if reason in found], share)

    def reasons_in_pixels(self, slide: Slide) -> set[Reason]:
        """Return the reasons that need no prediction."""
        tissue = TASKS[self.config.task].stitching.tissue(slide, self.config)
        appearance = appearance_of(slide.at(self.config.mpp), tissue)
        found = self._departures(appearance) if appearance else set()
        if slide.mpp > NOTED_ENLARGEMENT * self.finest_mpp:  # Enlarging it blurs it, however sharp it is.
            found = found - {Reason.OUT_OF_FOCUS} | {Reason.UNLIKE}
        if appearance is None or _is_little(tissue, slide):
            found.add(Reason.LITTLE_TISSUE)
        return found

    def _departures(self, appearance: Appearance) -> set[Reason]:
        outside = {}
        for name, (low, high) in self.usual.items():
            if name in TOO_LOW and getattr(appearance, name) < low - TOO_LOW[name][0]:
                outside[name] = TOO_LOW[name][1]
            if name in TOO_HIGH and getattr(appearance, name) > high + TOO_HIGH[name][0]:
                outside[name] = TOO_HIGH[name][1]
        if appearance.sharpness > SHARP_ENOUGH:
            outside.pop("sharpness", None)
        if "stripes" in outside:  # They have a direction too.
            outside.pop("direction", None)
        found = set(outside.values())
        if Reason.OUT_OF_FOCUS in found:  # Blur also evens out dark and bright pixels, and draws out edges.
            found -= {Reason.FADED, Reason.UNLIKE}
        return found


def _is_little(tissue: Area, slide: Slide) -> bool:
    pixels = int(np.count_nonzero(tissue.pixels))
    mm2 = pixels * (tissue.scale * slide.mpp / 1000) ** 2
    return mm2 < LITTLE_MM2 and pixels < LITTLE_SHARE * tissue.pixels.size
