"""What a task provides. Each protocol here is met by the module of its name in the task's folder."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.labels import Labels
from fewslide.annotations.marks import Mark
from fewslide.models.bundle import ModelConfig
from fewslide.models.colours import Colour, class_colours
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.lazy import LazyModule
from fewslide.models.openvino import Graph, Setup
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import Area, Raster
from fewslide.slides.slide import Slide, View
from fewslide.study.fields import NamedSection
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample, Tile

if TYPE_CHECKING:
    from torch import Tensor

    from fewslide.models.networks import Network

MetricState = Any
"""A task's comparison of a prediction with the truth, in a form that pools over slides."""


@dataclass(frozen=True)
class Sizes:
    """Sizes in working pixels that suit a study's labels, and the fewest steps worth training for."""

    tile: int
    window: int
    overlap: int
    min_steps: int
    max_stride: int = 32
    """The stride of the encoder's coarsest map that is worth computing."""
    is_multiscale: bool = False
    """Whether predictions at several resolutions can be joined."""
    outlines: bool = False
    """Whether the labels can teach a detector to draw outlines."""


class Stitcher(Protocol):
    """Joins a network's output on overlapping windows, given in reading order, into one prediction."""

    def add(self, view: View, window: Window, output: np.ndarray) -> None: ...

    def finish(self) -> Labels: ...


@dataclass(frozen=True)
class Place:
    row: Row
    bounds: Bounds
    true: int | None
    found: int | None
    """The true and the predicted class. None means no object."""
    weight: float
    """What ranks the places of one kind: a confidence, or a share of the tile."""

    @property
    def explained(self) -> int:
        """The class that the model gave, or else the one that it missed."""
        index = self.true if self.found is None else self.found
        assert index is not None
        return index


@dataclass(frozen=True)
class Words:
    """How pages and tables speak of a task."""

    score: str
    """The key of the main score, among those of `ScoresPart.scores`."""
    score_name: str
    mean_name: str
    overlap_name: str
    """The name for the harmonic mean of recall and precision."""
    scores_note: str
    confusion_unit: str
    amount: str
    """The unit of `ScoresPart.amounts`, as it follows a class in the name of a column."""
    amounts: str
    crops: str
    labelled: str
    """What a model did to a crop, as in "labelled by the model"."""
    known_area: str
    known_area_legend: str


class SettingsPart(Protocol):
    PRESETS: Mapping[str, Mapping[str, Any]]
    """What each preset changes in the defaults of `Settings`."""
    SECTIONS: Sequence[type[NamedSection]]
    ARCHITECTURES: Sequence[str]

    def implied_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that follow from the settings which a user gave."""

    def check(self, settings: Settings) -> None:
        """Raise a ValueError for settings that do not suit the task."""

    def highlighted_class(self, settings: Settings) -> int:
        """Return the class that gets the warm colour."""


class LabelsPart(Protocol):
    HAS_OBJECTS: bool
    """Whether `measure` counts the labels' boxes, and not the areas of their classes."""

    def read_labels(self, row: Row, settings: Settings, notes: list[str]) -> Labels | None:
        """Read a row's annotations. An empty export gives None, which means unannotated."""

    def with_marks(
        self, labels: Labels | None, marks: Sequence[Mark], row: Row, settings: Settings, notes: list[str]
    ) -> Labels | None:
        """Lay the viewer's marks over the labels that `read_labels` gave, if any."""

    def mask_conventions(self, settings: Settings) -> Conventions:
        """Return what the values of a mask mean."""

    def check_classes(self, amounts: np.ndarray, settings: Settings) -> None:
        """Refuse to train on these amounts of each class if they cannot teach the task."""

    def class_counts(self, labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
        """Return (N, C + 1): the amount of each class in each window, then the share that is labelled."""

    def in_units(self, amount: float, window_mm2: float) -> tuple[str, float]:
        """Return the unit of a sum of class counts, and the sum in that unit."""

    def classes_on_glass(self, settings: Settings) -> list[int]:
        """Return the classes whose labels may lie on bare glass."""

    def marks_on_tissue(self, labels: Labels, tissue: Area, settings: Settings) -> np.ndarray:
        """Return, for each object or labelled pixel, whether it lies on the tissue."""

    def without_runners_up(self, predicted: Labels) -> Labels:
        """Return the prediction with only the most likely class of each object."""

    def hardened(self, soft: Labels) -> Labels:
        """Convert a teacher's soft labels to hard ones."""


class NetworksPart(Protocol):
    OUTPUT_NAMES: Sequence[str]
    """The names of the tensors that `Network.dense` returns."""

    def build(self, config: ModelConfig) -> Network:
        """Return the model's network, with random weights."""


type InferWindow = Callable[[np.ndarray], np.ndarray]
"""Takes (1, H, W, 3) uint8 pixels, and returns what `Network.infer` does for that image."""


class GraphsPart(Protocol):
    """How a CPU predicts with a saved model. It imports no PyTorch."""

    def has_graphs(self, config: ModelConfig) -> bool:
        """Return whether the model's `Network.graphs` are known to be right for images of any size."""

    def inference(
        self, config: ModelConfig, graphs: Mapping[str, Graph], setup: Setup, confidence: float
    ) -> InferWindow:
        """Return a function for the windows of one slide, which several threads may call at once."""


class TrainingPart(Protocol):
    SECONDS_PER_MEGAPIXEL: float
    """The time to train the default network on two cores with bf16."""

    def sizes(self, samples: Sequence[Sample], settings: Settings) -> Sizes: ...

    def draw_weights(
        self, counts: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int
    ) -> np.ndarray:
        """Return how often to train on each window. `totals` are the amounts in all annotated slides."""

    def loss(self, output: Any, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor: ...


class ContinuingPart(Protocol):
    def required_settings(self, earlier: ModelConfig) -> dict[str, Any]:
        """Return the settings, by dotted key, with which a study trains this model's kind of network."""

    def encoders(self, earlier: ModelConfig) -> dict[str, EncoderSpec]:
        """Return the encoders within the model, by the setting that would name each."""

    def trained_weights(self, earlier: ModelConfig, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the part of a saved model's weights that training fits, under the names that it has then."""

    def output_channels(self, config: ModelConfig) -> dict[str, list[Hashable]]:
        """Return what each channel means, for each layer whose channels depend on the classes."""

    def with_calibration_of(self, earlier: ModelConfig, config: ModelConfig) -> ModelConfig:
        """Return `config` with what `earlier` found on its validation cases."""


class StitchingPart(Protocol):
    def tissue(self, slide: Slide, config: ModelConfig) -> Area:
        """Return the part of a slide on which the model predicts."""

    def stitcher(self, config: ModelConfig, slide: Slide, wanted: Raster) -> Stitcher: ...


class CalibrationPart(Protocol):
    ENOUGH_TO_CALIBRATE: int
    """The amount of each class that the validation cases should hold."""

    def calibrated(
        self, config: ModelConfig, validate: Callable[[], Sequence[MetricState]], totals: np.ndarray
    ) -> ModelConfig:
        """Return the config with what it needs from the validation slides and the training totals."""

    def thresholds(self, config: ModelConfig, confidence: float | None) -> dict[str, Any]:
        """Return the summary's columns on the threshold in use, or refuse the user's `confidence`."""

    def caveats(self, config: ModelConfig, totals: Sequence[float]) -> list[str]:
        """Return the report's notes on the calibration."""


class ConfidencePart(Protocol):
    def confidence_map(self, predicted: Labels, view: View, config: ModelConfig) -> np.ndarray:
        """Return the confidence in percent on `map_grid`, with UNLABELLED where nothing was predicted."""

    def uncertain_share(self, predicted: Labels, view: View, config: ModelConfig) -> float | None:
        """Return the share of the prediction of which the model is not sure, if there is enough of it."""


class ScoresPart(Protocol):
    def compare_tile(self, tile: Tile, output: Tensor, config: ModelConfig) -> MetricState: ...

    def compare(self, truth: Labels, predicted: Labels, view: View, config: ModelConfig) -> MetricState: ...

    def pool(self, states: Sequence[MetricState]) -> MetricState: ...

    def scores(self, state: MetricState, config: ModelConfig) -> dict[str, np.ndarray]:
        """Return each score for each class, with NaN where it is undefined."""

    def amounts(self, state: MetricState, config: ModelConfig) -> np.ndarray:
        """Return (2, C): the annotated and the predicted amount of each class, within the annotated areas."""

    def resampled(self, cases: Sequence[MetricState], counts: np.ndarray) -> np.ndarray:
        """Return (D, C) main scores, with the cases pooled as often as (D, cases) `counts` says."""

    def details(self, state: MetricState, config: ModelConfig) -> dict[str, Any]:
        """Return what else a report shows of a whole split, as JSON."""

    def shared_confusion(self, truth: Labels, found: Labels, view: View, config: ModelConfig) -> np.ndarray:
        """Return the (C + 1, C + 1) confusion matrix of the area in which both have labels."""


class OutputsPart(Protocol):
    def features(
        self, predicted: Labels, view: View, config: ModelConfig, editable: bool = False
    ) -> Iterator[str]:
        """Yield the prediction as QuPath features. QuPath lets its user edit annotations only."""

    def summary_rows(self, predicted: Labels, view: View, config: ModelConfig) -> list[dict[str, Any]]:
        """Return the slide's rows of summary.csv."""

    def write_files(self, predicted: Labels, view: View, config: ModelConfig, stem: Path) -> None:
        """Write the task's own files for a slide, each named `stem` and a suffix."""


type Predict = Callable[[Stitcher], tuple[Labels, dict[str, Any]]]
"""Runs a model into a stitcher, and returns the prediction and the summary's columns on its flags."""


class ResultsPart(Protocol):
    def result(
        self,
        predict: Predict,
        slide: Slide,
        tissue: Raster,
        config: ModelConfig,
        notes: list[str],
    ) -> Any:
        """Return what a model of `fewslide.load` gives."""


class PicturesPart(Protocol):
    def painted(
        self, picture: np.ndarray, scale: float, window: Window, labels: Labels, colours: Sequence[Colour]
    ) -> np.ndarray:
        """Return `picture`, which shows `window` at `scale`, with the labels drawn on it."""

    def draw_annotations(
        self, picture: np.ndarray, scale: float, labels: Labels, colours: Sequence[Colour]
    ) -> None:
        """Draw on a thumbnail of a slide what is taught there."""

    def crop_classes(self, labels: Labels, view: View, classes: int, zoom_out: float) -> np.ndarray:
        """Return the class of each crop that the labels offer, or -1 for a crop of no one class."""

    def crops(
        self, labels: Labels, view: View, chosen: Sequence[int], zoom_out: float
    ) -> list[tuple[Window, Labels]]:
        """Return the window of each chosen crop, with the labels that it stands for."""


class ExplanationsPart(Protocol):
    CONTEXT: float
    """How many times as wide as a place its picture is."""

    def notable_places(self, sample: Sample, predicted: Labels, config: ModelConfig) -> Iterator[Place]:
        """Yield a slide's clearest successes and errors of each kind."""

    def place_at(
        self, row: Row, point: tuple[float, float], predicted: Labels, config: ModelConfig, only: int | None
    ) -> Place:
        """Return the place at a level-0 point. `only` is the class to explain, if not the predicted one."""

    def saliency_target(self, output: Tensor, class_index: int, box: Sequence[float]) -> Tensor | None:
        """Return the score whose gradient Grad-CAM takes, if the network has any there."""

    def caption(self, place: Place) -> str:
        """Return the end of a place's caption, which gives its weight."""

    def frame(self, picture: np.ndarray, corners: np.ndarray) -> None:
        """Mark the place on its picture."""


@dataclass(frozen=True)
class Task:
    name: str
    words: Words
    settings: SettingsPart
    labels: LabelsPart
    networks: NetworksPart
    graphs: GraphsPart
    training: TrainingPart
    continuing: ContinuingPart
    stitching: StitchingPart
    calibration: CalibrationPart
    confidence: ConfidencePart
    scores: ScoresPart
    outputs: OutputsPart
    results: ResultsPart
    pictures: PicturesPart
    explanations: ExplanationsPart

    @classmethod
    def of_package(cls, name: str, words: Words, package: str) -> Task:
        """Return the task whose parts are a package's modules. Each is imported on first use."""
        parts: list[Any] = [LazyModule(f"{package}.{part.name}") for part in fields(cls)[2:]]
        return cls(name, words, *parts)

    def colours(self, settings: Settings) -> list[Colour]:
        """Return the colour that each class has in pictures and in QuPath."""
        return class_colours(len(settings.classes), self.settings.highlighted_class(settings))
