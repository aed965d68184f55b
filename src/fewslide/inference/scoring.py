"""Scores of a model on annotated slides: overall, and by category, site and case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.inference.predictor import SCORING_CONFIDENCE, Predictor
from fewslide.metrics.agreement import MIN_CASES, bland_altman, icc
from fewslide.metrics.bootstrap import interval, mean_of_defined, means_of_defined, resamples
from fewslide.models.bundle import ModelConfig
from fewslide.progress import track
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.slides.slide import Slide
from fewslide.study.table import UNKNOWN, Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import MetricState, Task
from fewslide.tasks.samples import Sample
from fewslide.threads import cpu_threads, prefetch


@dataclass(frozen=True)
class ScoredSlide:
    sample: Sample
    predicted: Labels
    state: MetricState
    tissue_mm2: float
    labelled_mm2: float
    """The part of the tissue that has labels."""


def score_slides(predictor: Predictor, samples: Sequence[Sample], description: str) -> list[ScoredSlide]:
    """Compare each slide's labels with what `predict` would deliver. A label off the tissue is missed."""
    scored_slides, config = [], predictor.config
    slides = [sample.row.slide for sample in samples]
    find_tissue = partial(predictor.task.stitching.tissue, config=config)
    tissues = prefetch(find_tissue, slides, min(cpu_threads() - 1, 1))  # While the network runs.
    for sample, tissue in zip(track(samples, description), tissues, strict=True):
        slide, truth = sample.row.slide, sample.labels
        predicted = predictor.predict(slide, _OnTissue(truth.area, tissue), SCORING_CONFIDENCE)
        scored = replace(truth, area=_OnTissue(truth.area, tissue, sample.catch_all))
        state = predictor.task.scores.compare(scored, predicted, slide.at(config.mpp), config)
        scored_slides.append(
            ScoredSlide(sample, predicted, state, *labelled_tissue_mm2(truth.area, tissue, slide))
        )
    return scored_slides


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
    """Return the area of a slide's tissue, and that of its labelled part."""
    labelled = labels.read(tissue.scale, Window(0, 0, *tissue.pixels.shape[::-1])) != UNLABELLED
    pixel_mm2 = (tissue.scale * slide.mpp / 1000) ** 2
    return int(tissue.pixels.sum()) * pixel_mm2, int((tissue.pixels & labelled).sum()) * pixel_mm2


def labelled_share(scored_slides: Sequence[ScoredSlide]) -> float | None:
    """Return the share of the slides' tissue that has labels, and on which the scores rest."""
    tissue = sum(item.tissue_mm2 for item in scored_slides)
    return round(sum(item.labelled_mm2 for item in scored_slides) / tissue, 5) if tissue else None


def category(row: Row, sources: Sequence[Row]) -> str:
    """Return how a slide relates to the annotated training slides, such as "other site"."""
    same_scanner = any(row.scanner == source.scanner for source in sources)
    if row.scanner != UNKNOWN and not same_scanner:
        return f"other scanner: {row.scanner}"
    if row.site == UNKNOWN or not sources:
        return "site not compared"
    if any(row.site == source.site for source in sources):
        return "same site"
    return "other site" if row.scanner == UNKNOWN else "other site, same scanner"


def summarise(
    scored_slides: Sequence[ScoredSlide], config: ModelConfig, sources: Sequence[Row]
) -> dict[str, Any] | None:
    """Return the scores of one split, as metrics.json holds them."""
    if not scored_slides:
        return None
    task = TASKS[config.task]
    groupings: dict[str, Callable[[Row], str]] = {
        "by_category": lambda row: category(row, sources),
        "by_site": lambda row: row.site,
        "by_case": lambda row: row.case,
    }
    summary = _scores(scored_slides, config) | task.scores.details(
        task.scores.pool([item.state for item in scored_slides]), config
    )
    for name, key in groupings.items():
        summary[name] = {
            label: _scores(group, config) for label, group in grouped(scored_slides, key).items()
        }
    return summary | {"agreement": agreement(scored_slides, config)}


def agreement(scored_slides: Sequence[ScoredSlide], config: ModelConfig) -> dict[str, Any]:
    """Compare each case's predicted and annotated values, such as "Tumor mm2" and "Tumor share"."""
    task, cases = TASKS[config.task], list(grouped(scored_slides, lambda row: row.case))
    amounts = np.array([task.scores.amounts(state, config) for state in case_states(scored_slides, task)])
    values = {task.words.amount: amounts}
    if len(config.classes) > 1:
        with np.errstate(invalid="ignore"):
            values["share"] = amounts / amounts.sum(axis=2, keepdims=True)
    return {
        f"{name} {unit}": _agreement_of(cases, pairs[:, :, index])
        for index, name in enumerate(config.classes)
        for unit, pairs in values.items()
    }


def _agreement_of(cases: Sequence[str], pairs: np.ndarray) -> dict[str, Any]:
    """`pairs` are each case's annotated and predicted value. A share of nothing is NaN, and is left out."""
    defined = pairs[~np.isnan(pairs).any(axis=1)]
    found: dict[str, Any] = dict.fromkeys(["bias", "sd", "limits", "icc", "icc_interval"])
    if len(defined) >= MIN_CASES:
        found |= bland_altman(defined[:, 1] - defined[:, 0])._asdict()
        if np.ptp(defined[:, 0]) > 0:  # Cases that are all alike say nothing of telling cases apart.
            found["icc"], found["icc_interval"] = icc(defined)
    by_case = {
        case: {"annotated": annotated, "predicted": predicted}
        for case, (annotated, predicted) in zip(cases, rounded(pairs, 8), strict=True)
    }
    return {"cases": len(defined), **{key: rounded(found[key], 8) for key in found}, "by_case": by_case}


def grouped(scored_slides: Iterable[ScoredSlide], key: Callable[[Row], str]) -> dict[str, list[ScoredSlide]]:
    groups: dict[str, list[ScoredSlide]] = {}
    for item in scored_slides:
        groups.setdefault(key(item.sample.row), []).append(item)
    return dict(sorted(groups.items()))


def case_states(scored_slides: Iterable[ScoredSlide], task: Task) -> list[MetricState]:
    """Pool the slides into one metric state for each case, sorted by case name."""
    return [
        task.scores.pool([item.state for item in group])
        for group in grouped(scored_slides, lambda row: row.case).values()
    ]


def main_scores(scored_slides: Iterable[ScoredSlide], task: Task) -> np.ndarray:
    """Return the task's main score for each class, over all the slides."""
    pooled = task.scores.pool([item.state for item in scored_slides])
    return task.scores.resampled([pooled], np.ones((1, 1)))[0]


def _scores(scored_slides: Sequence[ScoredSlide], config: ModelConfig) -> dict[str, Any]:
    task = TASKS[config.task]
    cases = case_states(scored_slides, task)
    scores = task.scores.scores(task.scores.pool(cases), config)
    drawn = task.scores.resampled(cases, resamples(len(cases)))
    classes = {
        name: {score: rounded(values[index]) for score, values in scores.items()}
        | {"interval": rounded(interval(drawn[:, index]))}
        for index, name in enumerate(config.classes)
    }
    mean, bounds = mean_of_defined(scores[task.words.score]), interval(means_of_defined(drawn))
    counts = {
        "cases": len(cases),
        "slides": len(scored_slides),
        "labelled_share": labelled_share(scored_slides),
    }
    return counts | {"mean": rounded(mean), "interval": rounded(bounds), "classes": classes}


def rounded(value: Any, decimals: int = 5) -> Any:
    """Round a number or an array for JSON, with None for NaN."""
    if value is None:
        return None
    numbers = np.round(np.asarray(value, float), decimals)
    return np.where(np.isnan(numbers), None, numbers.astype(object)).tolist()  # type: ignore[call-overload]
