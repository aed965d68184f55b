"""The models and predictions that the viewer was given or has trained, and all that is shown of them."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewslide.errors import InputError
from fewslide.files import absolute, digest
from fewslide.viewer.background import Background, import_pytorch
from fewslide.viewer.catalogue import Catalogue
from fewslide.viewer.difference_layer import DifferenceLayer
from fewslide.viewer.layers import FileLayer, Layer
from fewslide.viewer.marking import Marking
from fewslide.viewer.model_layer import ModelLayer
from fewslide.viewer.tiles import Content

if TYPE_CHECKING:
    from fewslide.measuring.predicted import Predictions
    from fewslide.viewer.finds import Finds
    from fewslide.viewer.numbers import Numbers

DIFFERENCE_LAYER = "difference"


class Results:
    """The last model and predictions give Confirm and the tables. The last two layers can be compared."""

    def __init__(
        self,
        catalogue: Catalogue,
        marking: Marking,
        cache: Path,
        models: Sequence[Path],
        predictions: Sequence[Path],
    ) -> None:
        self._catalogue, self._marking, self._cache = catalogue, marking, cache
        self._device = str(catalogue.given.get("device", "auto"))
        self.layers: dict[str, Layer] = {}
        self.compared: list[str] = []
        self._lock = threading.Lock()
        self.trained_layer: str | None = None
        for folder in models:
            title = _title(folder.parent if folder.name == "model" else folder)
            layer = ModelLayer(f"Model {title}", folder, lambda id: catalogue.row(id).slide, self._device)
            self.layers[_id(folder)] = layer
        for folder in predictions:
            self._add_predictions(folder, _title(folder))
        self._use(models[-1] if models else None, predictions[-1] if predictions else None)

    def add_run(self, model: Path, predictions: Path) -> None:
        """Show a run that Train finished. Of the earlier ones, only the last stays beside it."""
        with self._lock:
            if _id(predictions) not in self.layers:
                older = [id for id, layer in self.layers.items() if layer.title.startswith("Training ")][:-1]
                self.layers = {id: layer for id, layer in self.layers.items() if id not in older}
                self.trained_layer = self._add_predictions(
                    predictions, f"Training {predictions.parent.name.lstrip('0')}"
                )
                threading.Thread(target=_close, args=[self.finds, self.numbers], daemon=True).start()
                self._use(model, predictions)
                self._catalogue.version += 1

    def close(self) -> None:
        _close(self.finds, self.numbers)
        for layer in self.layers.values():
            if isinstance(layer, ModelLayer):
                layer.close()

    def _add_predictions(self, folder: Path, title: str) -> str:
        source = Background(partial(self._open, folder))
        self.layers = self.layers | {_id(folder): FileLayer(title, partial(self._read, source))}
        return _id(folder)

    def _use(self, model: Path | None, predictions: Path | None) -> None:
        layers = {id: layer for id, layer in self.layers.items() if id != DIFFERENCE_LAYER}
        self.compared = list(layers)[-2:] if len(layers) > 1 else []
        if self.compared:
            layers[DIFFERENCE_LAYER] = DifferenceLayer(*map(layers.__getitem__, self.compared))
        self.layers = layers
        self.finds = Background(partial(self._search, model, predictions))
        self.numbers = Background(partial(self._measure, predictions))

    def _open(self, folder: Path) -> Predictions:
        from fewslide.measuring.predicted import Predictions

        if not (rows := self._catalogue.rows()):
            raise InputError("No slide of the study can be used, so none has a prediction.")
        return Predictions(folder, rows, self._catalogue.labelling.aliases)

    def _read(self, source: Background[Predictions], slide: str) -> Content | str:
        predictions = source.result()
        from fewslide.viewer.prediction_layer import read_prediction

        return read_prediction(predictions, self._catalogue.row(slide))

    def _search(self, model: Path | None, predictions: Path | None) -> Finds:
        catalogue = self._catalogue
        rows = catalogue.rows()
        if model:
            import_pytorch()
        from fewslide.viewer.finds import Finds

        finds = Finds(
            rows,
            self._cache,
            model=model,
            predictions=predictions,
            marks_of=lambda row: self._marking.store.read(row.slide),
            labels_of=catalogue.labels,
            classes=catalogue.classes,
            device=self._device,
        )
        finds.start()
        return finds

    def _measure(self, predictions: Path | None) -> Numbers:
        rows, cache = self._catalogue.every_row(), None if self._catalogue.is_bare else self._cache
        from fewslide.viewer.numbers import Numbers

        numbers = Numbers(rows, predictions, cache, self._catalogue.labelling.aliases)
        numbers.start()
        return numbers


def _id(folder: Path) -> str:
    return digest(absolute(folder))[:6]


def _title(folder: Path) -> str:
    return "/".join(Path(absolute(folder)).parts[-2:])


def _close(*works: Background[Any]) -> None:
    for work in works:
        if work.value:
            work.value.close()
