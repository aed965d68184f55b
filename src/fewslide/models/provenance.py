"""What a saved model records about the slides that taught it. It holds no name, case or path."""

import base64
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from fewslide.errors import InputError, located
from fewslide.files import read_json, write_json
from fewslide.models.bundle import CONFIG
from fewslide.progress import track
from fewslide.slides.duplicates import fingerprints, unit_length
from fewslide.slides.modality import Modality, modality_of
from fewslide.slides.slide import Slide
from fewslide.version import VERSION

_KEY = "provenance"
"""Its key in model.json. It is not a field of the config, so it stays out of swarm files and ONNX exports."""


class Provenance(BaseModel):
    fewslide: str
    slide_keys: list[str]
    """A hash of each slide's file."""
    fingerprints: list[str]
    """A fingerprint of each slide's pixels, in base64."""
    median_slide_mpp: float
    modalities: list[Modality] = []
    has_swarms: bool = False
    """Whether other hospitals' swarms taught it too. Their slides are not known."""
    has_unknown_slides: bool = False
    """Whether it was continued from a model that holds no fingerprints."""
    appearance: dict[str, tuple[float, float]] = {}
    """The usual range of each measure of focus and stain, over the slides. The flags compare with it."""

    @classmethod
    def of(
        cls, slides: Sequence[Slide], has_swarms: bool, appearance: dict[str, tuple[float, float]]
    ) -> Provenance:
        found = sorted(
            (slide.key, fingerprints(slide)[0].tobytes(), modality_of(slide))
            for slide in track(slides, "Fingerprinting slides", quiet=True)
        )
        return cls(
            fewslide=VERSION,
            slide_keys=[key for key, _, _ in found],
            fingerprints=[base64.b64encode(fingerprint).decode() for _, fingerprint, _ in found],
            median_slide_mpp=float(f"{np.median([slide.mpp for slide in slides]):.3g}"),
            modalities=sorted({modality for _, _, modality in found if modality}),
            has_swarms=has_swarms,
            appearance=appearance,
        )

    @classmethod
    def read(cls, model: Path) -> Provenance | None:
        """Return a saved model's provenance, or None for a model of release 0.2.0 or earlier."""
        with located(model / CONFIG):
            stored = read_json(model / CONFIG).get(_KEY)
            try:
                return cls.model_validate(stored) if stored else None
            except ValidationError as error:
                raise InputError("its provenance is damaged. Copy the whole folder again.") from error

    def after(self, earlier: Provenance | None, slide_keys: Collection[str]) -> Provenance:
        """Add the slides of the model that this one was continued from, whose known keys are `slide_keys`."""
        ranges = dict(earlier.appearance) if earlier else {}
        for name, (low, high) in self.appearance.items():
            before = ranges.get(name, (low, high))
            ranges[name] = min(low, before[0]), max(high, before[1])
        update = {
            "appearance": ranges,
            "slide_keys": sorted({*self.slide_keys, *slide_keys}),
            "fingerprints": sorted({*self.fingerprints, *(earlier.fingerprints if earlier else ())}),
            "has_swarms": self.has_swarms or bool(earlier and earlier.has_swarms),
            "has_unknown_slides": not earlier or earlier.has_unknown_slides,
        }
        return self.model_copy(update=update)

    def add_to(self, model: Path) -> None:
        write_json(model / CONFIG, read_json(model / CONFIG) | {_KEY: self.model_dump()})

    def vectors(self) -> np.ndarray:
        """Return the fingerprints as the unit vectors that `same_scans` takes."""
        return unit_length(np.frombuffer(b"".join(map(base64.b64decode, self.fingerprints)), np.int8))
