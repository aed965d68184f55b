"""Scores of a model on annotated slides: overall, and by category, site and case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.inference.predictor import SCORING_CONFIDENCE, Predictor
from fewslide.metrics.bootstrap import interval, mean_of_defined, means_of_defined, resamples
from fewslide.models.bundle import Card
from fewslide.progress import track
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.slides.slide import Slide
from fewslide.study.table import UNKNOWN, Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample, Tally, Task


@dataclass(frozen=True)
class Judged:
    sample: Sample
    predicted: Labels
    tally: Tally
    tissue_mm2: float
    labelled_mm2: float
    """The part of the tissue that has labels."""


def judge(predictor: Predictor, samples: Sequence[Sample], description: str) -> list[Judged]:
    """Compare each slide's labels with what `predict` would deliver. A label off the tissue is missed."""
    judged = []
    for sample in track(samples, description):
        slide, card, truth = sample.row.slide, predictor.card, sample.labels
        tissue = predictor.task.tissue(slide, card)
        predicted = predictor.predict(slide, _OnTissue(truth.area, tissue), SCORING_CONFIDENCE)
        scored = replace(truth, area=_OnTissue(truth.area, tissue, sample.catch_all))
        tally = predictor.task.tally(scored, predicted, slide.at(card.mpp), card)
        judged.append(Judged(sample, predicted, tally, *labelled_tissue_mm2(truth.area, tissue, slide)))
    return judged


@dataclass(frozen=True)
class _OnTissue:
    """Labels that are kept on tissue only: all of them, or just those of some classes."""

    labels: Raster
    tissue: Raster
    classes: tuple[int, ...] | None = None

    def read(self, scale: float, window: Window) -> np.ndarray:
        values = self.labels.read(scale, window)
        dropped = self.tissue.read(scale, window) == UNLABELLED
        if self.classes is not None:
            dropped &= np.isin(values, self.classes)
        return np.where(dropped, np.uint8(UNLABELLED), values)

    def touches(self, bounds: Bounds) -> bool:
        return self.labels.touches(bounds) and (self.classes is not None or self.tissue.touches(bounds))


def labelled_tissue_mm2(labels: Raster, tissue: Area, slide: Slide) -> tuple[float, float]:
    """The area of a slide's tissue, and that of its labelled part."""
    labelled = labels.read(tissue.scale, Window(0, 0, *tissue.pixels.shape[::-1])) != UNLABELLED
    pixel_mm2 = (tissue.scale * slide.mpp / 1000) ** 2
    return int(tissue.pixels.sum()) * pixel_mm2, int((tissue.pixels & labelled).sum()) * pixel_mm2


def labelled_share(judged: Sequence[Judged]) -> float | None:
    """The share of the slides' tissue that has labels, and on which the scores therefore rest."""
    tissue = sum(item.tissue_mm2 for item in judged)
    return round(sum(item.labelled_mm2 for item in judged) / tissue, 5) if tissue else None


def category(row: Row, sources: Sequence[Row]) -> str:
    """How far a slide is from the annotated training slides."""
    same_scanner = any(row.scanner == source.scanner for source in sources)
    if row.scanner != UNKNOWN and not same_scanner:
        return f"other scanner: {row.scanner}"
    if row.site == UNKNOWN or not sources:
        return "site not compared"
    if any(row.site == source.site for source in sources):
        return "same site"
    return "other site" if row.scanner == UNKNOWN else "other site, same scanner"


def summarise(judged: Sequence[Judged], card: Card, sources: Sequence[Row]) -> dict[str, Any] | None:
    """The scores of one split, as metrics.json holds them."""
    if not judged:
        return None
    task = TASKS[card.task]
    groupings: dict[str, Callable[[Row], str]] = {
        "by_category": lambda row: category(row, sources),
        "by_site": lambda row: row.site,
        "by_case": lambda row: row.case,
    }
    summary = _scores(judged, card) | task.details(task.pool([item.tally for item in judged]), card)
    for name, key in groupings.items():
        summary[name] = {label: _scores(group, card) for label, group in grouped(judged, key).items()}
    return summary


def grouped(judged: Iterable[Judged], key: Callable[[Row], str]) -> dict[str, list[Judged]]:
    groups: dict[str, list[Judged]] = {}
    for item in judged:
        groups.setdefault(key(item.sample.row), []).append(item)
    return dict(sorted(groups.items()))


def case_tallies(judged: Iterable[Judged], task: Task) -> list[Tally]:
    """One tally for each case, in the order of their names."""
    return [
        task.pool([item.tally for item in group]) for group in grouped(judged, lambda row: row.case).values()
    ]


def main_scores(judged: Iterable[Judged], task: Task) -> np.ndarray:
    """(C,): the task's main score, over all the slides."""
    return task.resampled([task.pool([item.tally for item in judged])], np.ones((1, 1)))[0]


def _scores(judged: Sequence[Judged], card: Card) -> dict[str, Any]:
    task = TASKS[card.task]
    cases = case_tallies(judged, task)
    scores, drawn = task.scores(task.pool(cases), card), task.resampled(cases, resamples(len(cases)))
    classes = {
        name: {score: rounded(values[index]) for score, values in scores.items()}
        | {"interval": rounded(interval(drawn[:, index]))}
        for index, name in enumerate(card.classes)
    }
    mean, bounds = mean_of_defined(scores[task.score]), interval(means_of_defined(drawn))
    counts = {"cases": len(cases), "slides": len(judged), "labelled_share": labelled_share(judged)}
    return counts | {"mean": rounded(mean), "interval": rounded(bounds), "classes": classes}


def rounded(value: Any) -> Any:
    """A number or an array as JSON holds it, with None for NaN."""
    if value is None:
        return None
    numbers = np.round(np.asarray(value, float), 5)
    return np.where(np.isnan(numbers), None, numbers.astype(object)).tolist()  # type: ignore[call-overload]
