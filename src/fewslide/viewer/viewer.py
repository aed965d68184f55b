"""All that the page does, as Python calls. Slides are named by the ids in `overview`."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import shapely

from fewslide.annotations.conventions import REGION, REJECTED
from fewslide.errors import InputError
from fewslide.files import absolute, digest
from fewslide.slides.grid import Bounds
from fewslide.viewer.catalogue import Catalogue
from fewslide.viewer.layers import FileLayer, Layer
from fewslide.viewer.live_layer import LiveLayer
from fewslide.viewer.marking import Marking, PageMark
from fewslide.viewer.results import Results
from fewslide.viewer.tiles import Content, Palette, Tile, class_tile, confidence_tile, slide_tile
from fewslide.viewer.training.folder import linked_files
from fewslide.viewer.training.job import Training

CreateStudy = Callable[[Path, str, float, float | None], None]
"""Writes a study into a bare folder, given the task, the working mpp and that of slides which state none."""


class Viewer:
    def __init__(
        self, source: Path, models: Sequence[Path], predictions: Sequence[Path], create_study: CreateStudy
    ) -> None:
        self._source, self._given, self._create_study = source, (models, predictions), create_study
        self._setting_up, self._is_training = threading.Lock(), False
        self._open(0)
        self.training = Training(self.catalogue.study)
        if not models and not predictions:
            self._show_trained()

    def _open(self, version: int) -> None:
        catalogue, self._palette = Catalogue(self._source), Palette()
        catalogue.version, cache = version, catalogue.study.with_suffix(".cache")
        self._palette.legend(catalogue.classes)
        self.live = LiveLayer(catalogue, cache)
        self.marking = Marking(catalogue, self._palette, self.live.learn)
        self.results = Results(catalogue, self.marking, cache, *self._given)
        self._annotations = FileLayer("Annotations", partial(_read_annotations, catalogue))
        self.catalogue = catalogue

    def close(self) -> None:
        self.training.cancel()
        self.live.close()
        self.results.close()

    @property
    def layers(self) -> dict[str, Layer]:
        live: dict[str, Layer] = {"live": self.live} if self._is_set_up else {}
        return {"annotations": self._annotations, **self.results.layers, **live}

    @property
    def _is_set_up(self) -> bool:
        return not self.catalogue.is_bare and {"task", "mpp"} <= self.catalogue.given.keys()

    def overview(self) -> dict[str, Any]:
        """Return the study's slides, classes and layers. They hold until `status` has a new version."""
        catalogue, given = self.catalogue, self.catalogue.given
        version, marked, folder = catalogue.version, self.marking.store.files(), self.marking.store.folder
        is_writable = os.access(folder if folder.exists() else folder.parent, os.W_OK)
        slides = [
            {"id": e.id, "name": e.name, "is_test": e.is_test, "fault": e.fault}
            | {"case": e.row.case if e.row else e.cells.get("case", e.name)}
            | {"annotated": "annotations" in e.cells, "marked": bool(e.row and e.row.slide.key in marked)}
            for e in catalogue.entries.values()
        ]
        return {
            "version": version,
            "id": digest(absolute(catalogue.study)),
            "title": Path(absolute(catalogue.study)).parent.name,
            "is_bare": catalogue.is_bare,
            "is_set_up": self._is_set_up,
            "read_only": None
            if is_writable
            else f"{folder.parent} is read-only, so no mark could be saved. {_COPY}",
            **{key: given.get(key) for key in ("task", "mpp", "point_size_um")},
            "classes": self._palette.legend(catalogue.classes),
            "roles": self._palette.legend([REGION, REJECTED]),
            "layers": [{"id": id, "title": layer.title} for id, layer in self.layers.items()],
            "compared": self.results.compared,
            "slides": slides,
        }

    def slide(self, slide: str) -> dict[str, Any]:
        """Return a slide's size in level-0 pixels, its mpp if that is known, and why it takes no marks."""
        opened, states_mpp = self.catalogue.open(slide)
        refusal = self.marking.refusal(self.catalogue.entry(slide))
        mpp = opened.mpp if states_mpp else None
        return {"id": slide, "key": opened.key, "size": opened.size, "mpp": mpp, "view_only": refusal}

    def tile(self, slide: str, tile: Tile) -> bytes | None:
        return slide_tile(self.catalogue.open(slide).slide, tile)

    def layer_tile(
        self, layer: str, slide: str, tile: Tile, confidence: bool = False, hidden: Collection[int] = ()
    ) -> bytes | None:
        """Return a layer's tile as it stands, or None if that is empty. `status` says when it has changed."""
        content = self.layers[layer].state(slide).content if layer in self.layers else None
        opened = self.catalogue.open(slide).slide
        if content and confidence:
            return confidence_tile(content, opened, tile)
        return class_tile(content, opened, tile, self._palette, hidden) if content else None

    def status(
        self, slide: str | None = None, view: Bounds | None = None, layers: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return what has changed, and set these layers to work on this view."""
        catalogue, training = self.catalogue, self.training.state()
        is_open = catalogue.opening.is_finished()
        self.live.pause(training.status == "running")
        if training.status == "done" and self._is_training:
            self._is_training = False
            self._show_trained()
        states, revision = {}, None
        with suppress(InputError):  # `slide` has said what is wrong with it.
            revision = slide and self.marking.revision(slide)
        for id, layer in self.layers.items():
            if slide in catalogue.entries and id in layers:
                state = layer.state(slide, view)
                legend = self._palette.legend(state.content.classes if state.content else [])
                states[id] = state._asdict() | {"content": bool(state.content), "classes": legend}
        return {
            "version": catalogue.version,
            "is_opening": not is_open,
            "error": catalogue.opening.error,
            "marks": revision,
            "layers": states,
            "training": training.status,
        }

    def marks(self, slide: str) -> dict[str, Any]:
        revision = self.marking.revision(slide)
        return {
            "revision": revision,
            "marks": [PageMark.of(mark).model_dump() for mark in self.marking.read(slide)],
        }

    def add_class(self, name: str) -> str:
        if not self._is_set_up:
            raise InputError("Set up painting first.")
        name = self.marking.store.add_class(name)
        self.catalogue.reread_settings()
        self.live.update_classes()
        return name

    def set_up(self, task: str, mpp: float, slide_mpp: float | None = None) -> None:
        """Give the study a task and a working resolution. A bare folder first gets a study."""
        with self._setting_up:
            if self.catalogue.is_bare:
                self._create_study(self._source, task, mpp, slide_mpp)
                self.results.close()
                self._open(self.catalogue.version + 2)
            elif not self._is_set_up:
                self.marking.store.set_up(task, mpp)
                self.catalogue.reread_settings()

    def next_place(self) -> dict[str, Any]:
        place = self.live.next_place()
        slide = self.catalogue.entry_of(place.row.slide.key).id
        return {"slide": slide, "x": float(place.x), "y": float(place.y), "reason": place.reason}

    def tables(self) -> dict[str, Any] | None:
        """Return the numbers of the slides and cases, or None while they are being read."""
        numbers, marked = self.results.numbers, self.marking.store.files()
        if not numbers.is_finished(0.2):
            return None
        tables = numbers.result().tables(lambda row: row.slide.key in marked)
        return tables | {"ids": list(self.catalogue.entries)}

    def gallery(self, name: str | None, order: Any = "likeliest") -> dict[str, Any]:
        """Return how far the search for finds is, and the unanswered finds of a class."""
        if not self.results.finds.is_finished(0.2):
            return {"searching": True, "classes": [], "finds": [], "done": 0, "total": 0, "skipped": []}
        finds, shown = self.results.finds.result(), []
        state = finds.state()
        for find in finds.gallery(name, order) if name else []:
            entry, corners = (
                self.catalogue.entry_of(find.row.slide.key),
                shapely.get_coordinates(find.outline),
            )
            facts = {"slide": entry.id, "key": find.row.slide.key, "outline": corners.tolist()}
            shown.append(find.to_json() | facts)
        return asdict(state) | {"finds": shown}

    def crop(self, find: str) -> bytes | None:
        found = self.results.finds.result().find(find)
        return found.crop() if found else None

    def train(self) -> None:
        if not self._is_set_up:
            raise InputError("There is nothing to learn from yet. Open Paint, and mark some slides.")
        self.training.start()
        self._is_training = True
        self.live.pause(True)

    def training_state(self) -> dict[str, Any]:
        return self.training.state().to_json() | {"layer": self.results.trained_layer}

    def trained_file(self, name: str) -> Path:
        """Return the latest run's `report`, `measure_page` or `cases`, or a file to which those link."""
        state = self.training.state()
        path = state.results.get(name) or (state.run and linked_files(state.run).get(name))
        if not path or not path.is_file():
            raise InputError("The latest training has no such result.")
        return path

    def _show_trained(self) -> None:
        if latest := self.training.latest_finished():
            self.results.add_run(latest["model"], latest["predictions"])


_COPY = "Copy the study to a folder that you can write to."


def _read_annotations(catalogue: Catalogue, slide: str) -> Content | str:
    catalogue.opening.result()
    if "annotations" not in catalogue.entry(slide).cells:
        return "None on this slide."
    from fewslide.viewer.annotation_layer import read_annotations

    return read_annotations(catalogue, slide)
