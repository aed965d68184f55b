"""Opening a slide for a model, and checking that its resolution is fine enough."""

from pathlib import Path

from fewslide.errors import InputError
from fewslide.models.bundle import read_config
from fewslide.models.provenance import Provenance
from fewslide.slides.damage import SalvagedSlide

NOTED_ENLARGEMENT = 1.5
MAX_ENLARGEMENT = 2.5
"""How many times coarser than the model's training slides a slide may be."""


def open_for_model(
    path: Path, usual_mpp: float, assumed_mpp: float | None, forced_mpp: float | None, allow_coarse: bool
) -> SalvagedSlide:
    """Open a slide, unless it is too coarse for a model that learnt from detail of `usual_mpp`."""
    slide = SalvagedSlide.open(path, forced_mpp, "with --slide-mpp", assumed_mpp)
    if slide.mpp > MAX_ENLARGEMENT * usual_mpp and not allow_coarse:
        raise InputError(
            f"{coarseness(slide, usual_mpp)} Its result would be wrong. Give a finer scan, or train with a "
            "larger mpp. If the file misstates its resolution, use --force-mpp. To predict anyway, use "
            "--allow-coarse."
        )
    return slide


def coarseness(slide: SalvagedSlide, usual_mpp: float) -> str:
    """Return a sentence on how much coarser than the model the slide is, or "" if it is fine enough."""
    if slide.mpp <= NOTED_ENLARGEMENT * usual_mpp:
        return ""
    return (
        f"{slide.path.name} has {slide.mpp:.3g} µm/px, which is {slide.mpp / usual_mpp:.2g} times coarser "
        f"than the model's {usual_mpp:.3g}."
    )


def learnt_mpp(model: Path) -> float:
    """Return the finest detail that a model saw: its own mpp, or its slides' if those were coarser."""
    provenance = Provenance.read(model)
    return max(read_config(model).mpp, provenance.median_slide_mpp if provenance else 0)
