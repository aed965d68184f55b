"""The part of `predict` that a worker can do alone: one slide's files, written into a scratch folder."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from fewslide.annotations.geojson_writer import write_geojson
from fewslide.annotations.labels import Labels
from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.flags.reasons import Flagger
from fewslide.inference.domain import Domain
from fewslide.inference.predictor import Predictor
from fewslide.inference.unreadable import Unreadable
from fewslide.report.pictures import OVERLAY_SIDE, confidence_picture, overlay
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.slide import Slide, View
from fewslide.study.sorting import CONFIDENCE, GEOJSON, OVERLAY
from fewslide.threads import cpu_threads, in_background


@dataclass(frozen=True)
class SlideWriter:
    model: Path
    device: str
    confidence: float | None
    folder: Path
    domain: Domain

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.open(self.model, self.device)

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger.of(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the model, which another process loads for itself."""
        return SlideWriter, astuple(self)

    def __call__(self, named: tuple[str, SalvagedSlide]) -> list[dict[str, Any]] | InputError:
        """Write a slide's files. Return its summary rows, or its error so that other slides go on."""
        try:
            with explaining_lack_of_memory():
                return self._write(*named)
        except InputError as error:
            return InputError(str(error))  # Without the traceback, which holds on to the slide's pixels.

    def _write(self, stem: str, slide: SalvagedSlide) -> list[dict[str, Any]]:
        config, task = self.predictor.config, self.predictor.task
        notes = self.domain.check(slide)
        view, tissue = slide.at(config.mpp), task.stitching.tissue(slide, config)
        if not tissue.pixels.any():
            notes.append(f"No tissue was found on {slide.path.name}, so nothing was measured.")
        predicted = self.predictor.predict(slide, tissue, self.confidence)
        unreadable = Unreadable(slide.losses.parts)
        predicted = unreadable.taken_from(predicted)
        marked = replace(predicted, area=unreadable.marked_in(predicted.area))
        with in_background(cpu_threads() - 1) as start_job:
            start_job(self._write_overlay, stem, slide, predicted, unreadable)
            start_job(self._write_confidence, stem, predicted, view)
            start_job(task.outputs.write_files, marked, view, config, self.folder / stem)
            rows = start_job(task.outputs.summary_rows, predicted, view, config)
            flags = start_job(self.flagger.flags, slide, predicted, len(unreadable.regions) > 0)
            features = chain(task.outputs.features(predicted, view, config), unreadable.features())
            write_geojson(self.folder / (stem + GEOJSON), features)
        lost = {"unreadable regions": len(unreadable.regions), "unreadable mm2": unreadable.mm2(slide.mpp)}
        start = {"slide": slide.path.name, "output": stem, "slide mpp": round(slide.mpp, 5)}
        end = {"mpp from": "file" if slide.mpp == slide.reader.mpp else "option", "note": " ".join(notes)}
        return [start | row | flags.result().columns() | lost | end for row in rows.result()]

    def _write_overlay(self, stem: str, slide: Slide, predicted: Labels, unreadable: Unreadable) -> None:
        config = self.predictor.config
        whole = overlay(slide, predicted, config)
        unreadable.black_out(whole, slide.overview(config.mpp, OVERLAY_SIDE).scale)
        whole.save(self.folder / (stem + OVERLAY), "JPEG", quality=90)

    def _write_confidence(self, stem: str, predicted: Labels, view: View) -> None:
        percent = self.predictor.task.confidence.confidence_map(predicted, view, self.predictor.config)
        confidence_picture(percent).save(self.folder / (stem + CONFIDENCE), "PNG", compress_level=1)
