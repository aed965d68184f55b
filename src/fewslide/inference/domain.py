"""The kind of slide that a model learnt from, and refusing slides on which its result would be wrong."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fewslide.errors import InputError, Problems
from fewslide.models.bundle import read_config
from fewslide.models.provenance import Provenance
from fewslide.progress import track
from fewslide.slides.modality import Modality, modality_of
from fewslide.slides.slide import Slide
from fewslide.study.table import Row

NOTED_ENLARGEMENT = 1.5
MAX_ENLARGEMENT = 2.5
"""How many times coarser than the model's training slides a slide may be."""
_IN_WORDS = {"colour": "in colour", "grey": "grey", "dark": "mostly dark, like fluorescence"}


class Domain(NamedTuple):
    """Each check raises an InputError, or returns notes on a slight, uncertain or allowed mismatch."""

    mpp: float
    """The finest detail that the model saw: its own mpp, or its slides' if those were coarser."""
    modalities: frozenset[Modality]
    """Empty if they are not known, as for a model of release 0.2.0."""
    allow_coarse: bool = False
    allow_any_colours: bool = False

    @classmethod
    def of(cls, model: Path, allow_coarse: bool = False, allow_any_colours: bool = False) -> Domain:
        provenance = Provenance.read(model)
        mpp = max(read_config(model).mpp, provenance.median_slide_mpp if provenance else 0)
        return cls(
            mpp, frozenset(provenance.modalities if provenance else ()), allow_coarse, allow_any_colours
        )

    def check_resolution(self, slide: Slide) -> list[str]:
        cause = (
            f"{slide.path.name} has {slide.mpp:.3g} µm/px, which is {slide.mpp / self.mpp:.2g} times coarser "
            f"than the model's {self.mpp:.3g}."
        )
        if slide.mpp > MAX_ENLARGEMENT * self.mpp and not self.allow_coarse:
            raise InputError(
                f"{cause} Its result would be wrong. Leave it out, give a finer scan, or train with a larger "
                "mpp. If the file misstates its resolution, use --force-mpp or a slide table's mpp column. "
                "With --allow-coarse, predict and evaluate take it anyway."
            )
        return [cause] if slide.mpp > NOTED_ENLARGEMENT * self.mpp else []

    def check_modality(self, slide: Slide, modality: Modality | None) -> list[str]:
        if modality is None or modality in (self.modalities or {"colour"}):
            return []
        found = f"{slide.path.name} is {_IN_WORDS[modality]}."
        if not self.modalities:
            return [f"{found} Its result is wrong unless the model learnt from such pictures."]
        known = " or ".join(_IN_WORDS[other] for other in sorted(self.modalities))
        cause = f"{found} The model's annotated slides are all {known}."
        if not self.allow_any_colours:
            raise InputError(
                f"{cause} Its result would be wrong. Leave it out, or annotate such a slide and train with "
                "it. With --allow-any-colours, predict and evaluate take it anyway."
            )
        return [cause]

    def check(self, slide: Slide) -> list[str]:
        return self.check_resolution(slide) + self.check_modality(slide, modality_of(slide))

    def check_rows(self, rows: Iterable[Row]) -> list[str]:
        problems, notes = Problems(), list[str]()
        for row in track(list(rows), "Comparing slides with the model's", quiet=True):
            with problems.catching(row.place):
                notes += self.check(row.slide)
        problems.raise_any()
        return notes
