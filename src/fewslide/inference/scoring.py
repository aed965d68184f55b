"""Scores of a model on annotated slides: overall, and by category, site and case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.inference.predictor import SCORING_CONFIDENCE, Predictor
from fewslide.metrics.bootstrap import interval, mean_of_defined, means_of_defined, resamples
from fewslide.models.bundle import Card
from fewslide.progress import track
from fewslide.study.table import UNKNOWN, Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample, Tally, Task


@dataclass(frozen=True)
class Judged:
    sample: Sample
    predicted: Labels
    tally: Tally


def judge(predictor: Predictor, samples: Sequence[Sample], description: str) -> list[Judged]:
    """Predict wherever there are labels, whether or not tissue was detected there."""
    judged = []
    for sample in track(samples, description):
        slide, card = sample.row.slide, predictor.card
        predicted = predictor.predict(slide, sample.labels.area, SCORING_CONFIDENCE)
        tally = predictor.task.tally(sample.labels, predicted, slide.at(card.mpp), card)
        judged.append(Judged(sample, predicted, tally))
    return judged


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
    counts = {"cases": len(cases), "slides": len(judged)}
    return counts | {"mean": rounded(mean), "interval": rounded(bounds), "classes": classes}


def rounded(value: Any) -> Any:
    """A number or an array as JSON holds it, with None for NaN."""
    if value is None:
        return None
    numbers = np.round(np.asarray(value, float), 5)
    return np.where(np.isnan(numbers), None, numbers.astype(object)).tolist()  # type: ignore[call-overload]
