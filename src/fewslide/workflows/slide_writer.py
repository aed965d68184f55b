"""The part of `predict` that a worker can do alone: one slide's files, written into a scratch folder."""

from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from fewslide.annotations.geojson_writer import write_geojson
from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.inference.predictor import Predictor
from fewslide.inference.unreadable import Unreadable
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.progress import say
from fewslide.report.pictures import OVERLAY_SIDE, gallery, overlay
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.writers import write_mask
from fewslide.study.sorting import GALLERY, GEOJSON, MASK, OVERLAY


@dataclass(frozen=True)
class SlideWriter:
    model: Path
    device: str
    confidence: float | None
    folder: Path

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(Model.load(self.model), Device.choose(self.device))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the model for itself."""
        return SlideWriter, astuple(self)

    def __call__(self, named: tuple[str, SalvagedSlide]) -> list[dict[str, Any]] | InputError:
        """The slide's rows of the summary, or why it failed, which must not stop the other slides."""
        try:
            with explaining_lack_of_memory():
                return self._write(*named)
        except InputError as error:
            return InputError(str(error))  # Without the traceback, which holds on to the slide's pixels.

    def _write(self, stem: str, slide: SalvagedSlide) -> list[dict[str, Any]]:
        card, task = self.predictor.card, self.predictor.task
        view, tissue = slide.at(card.mpp), task.tissue(slide, card)
        if not tissue.pixels.any():
            say(f"Note: no tissue was found on {slide.path.name}.")
        predicted = self.predictor.predict(slide, tissue, self.confidence)
        unreadable = Unreadable(slide.losses.parts)
        predicted = unreadable.taken_from(predicted)
        whole = overlay(slide, predicted, card)
        unreadable.black_out(whole, slide.overview(card.mpp, OVERLAY_SIDE).scale)
        for suffix, picture in {OVERLAY: whole, GALLERY: gallery(slide, predicted, card)}.items():
            if picture is not None:
                picture.save(self.folder / (stem + suffix), "JPEG", quality=90)
        if card.task == "segment":
            mask = unreadable.marked_in(predicted.area)
            write_mask(self.folder / (stem + MASK), mask, view, workers=torch.get_num_threads())
        features = chain(task.features(predicted, view, card), unreadable.features())
        write_geojson(self.folder / (stem + GEOJSON), features)
        lost = {"unreadable regions": len(unreadable.regions), "unreadable mm2": unreadable.mm2(slide.mpp)}
        return [row | lost for row in task.summarise(predicted, view, card)]
