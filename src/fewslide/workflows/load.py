"""`fewslide.load`: a model that predicts on pictures in memory."""

from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from PIL import Image

from fewslide.annotations.labels import Labels
from fewslide.errors import explaining_lack_of_memory
from fewslide.flags.reasons import Flagger
from fewslide.inference.domain import Domain
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import model_folder, model_name
from fewslide.slides.arrays import array_slide
from fewslide.tasks.base import Stitcher


class LoadedModel:
    """A trained model, with its `name`, `task`, `classes` and working `mpp`."""

    def __init__(self, folder: Path, device: str) -> None:
        self._predictor, self._domain = Predictor.open(folder, device), Domain.of(folder)
        self._flagger, config = Flagger.of(folder), self._predictor.config
        self.name, self.task, self.mpp = model_name(folder), config.task, config.mpp
        self.classes = list(config.classes)

    def __repr__(self) -> str:
        return f"<fewslide model {self.name}: {', '.join(self.classes)} at {self.mpp:g} µm/px>"

    def predict(
        self,
        image: ArrayLike | Image.Image,
        *,
        mpp: float,
        confidence: float | None = None,
        allow_coarse: bool = False,
        allow_any_colours: bool = False,
    ) -> Any:
        """Predict on a (height, width, 3) uint8 RGB picture of `mpp` µm/px, as the command does on a file.

        A segmenter's result has `classes` and `probabilities`, and a detector's has `objects`. Both have
        `table` and `notes`. The other keywords are those of `fewslide.predict`.
        """
        config, task = self._predictor.config, self._predictor.task
        task.calibration.thresholds(config, confidence)
        domain = self._domain._replace(allow_coarse=allow_coarse, allow_any_colours=allow_any_colours)
        with explaining_lack_of_memory(), array_slide(image, mpp) as slide:
            notes, tissue = domain.check(slide), task.stitching.tissue(slide, config)
            if not tissue.pixels.any():
                notes.append("No tissue was found, so nothing was measured.")

            def run(stitcher: Stitcher) -> tuple[Labels, dict[str, Any]]:
                predicted = self._predictor.predict(slide, tissue, confidence, stitcher=stitcher)
                return predicted, self._flagger.flags(slide, predicted).columns()

            return task.results.result(run, slide, tissue, config, notes)


def load(model: str | Path, *, device: str = "auto") -> LoadedModel:
    """Open a model's folder, or the run that holds it, to predict on arrays."""
    return LoadedModel(model_folder(Path(model)), device)
