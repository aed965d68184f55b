"""Scores of a model on annotated slides: overall, and by category, site and case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.inference.predictor import SCORING_CONFIDENCE, Predictor
from fewslide.metrics.bootstrap import interval, mean_of_defined
from fewslide.models.bundle import Card
from fewslide.progress import track
from fewslide.study.table import UNKNOWN, Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample, Tally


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
        summary[name] = {label: _scores(group, card) for label, group in _grouped(judged, key).items()}
    return summary


def _grouped(judged: Iterable[Judged], key: Callable[[Row], str]) -> dict[str, list[Judged]]:
    groups: dict[str, list[Judged]] = {}
    for item in judged:
        groups.setdefault(key(item.sample.row), []).append(item)
    return dict(sorted(groups.items()))


def _scores(judged: Sequence[Judged], card: Card) -> dict[str, Any]:
    task = TASKS[card.task]
    cases = [
        task.pool([item.tally for item in group]) for group in _grouped(judged, lambda row: row.case).values()
    ]

    def main_scores(tallies: list[Tally]) -> np.ndarray:
        by_class = task.scores(task.pool(tallies), card)[task.score]
        return np.append(by_class, mean_of_defined(by_class))

    scores, bounds = task.scores(task.pool(cases), card), interval(cases, main_scores)
    classes = {
        name: {score: _plain(values[index]) for score, values in scores.items()}
        | {"interval": _plain(bounds[index])}
        for index, name in enumerate(card.classes)
    }
    mean = mean_of_defined(scores[task.score])
    counts = {"cases": len(cases), "slides": len(judged)}
    return counts | {"mean": _plain(mean), "interval": _plain(bounds[-1]), "classes": classes}


def _plain(value: Any) -> Any:
    return None if np.isnan(value).any() else np.round(value, 5).tolist()
