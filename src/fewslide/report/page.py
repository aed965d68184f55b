"""report.html: one file that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewslide.inference.scoring import Judged
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import Card
from fewslide.report import figures
from fewslide.report.html import MEAN_NAMES, SCORE_NAMES, counted, coverage, filled
from fewslide.report.pictures import confident, painted
from fewslide.slides.grid import whole_tiles
from fewslide.tasks import TASKS

EXAMPLES = 6
EXAMPLE_SIDE = 800


def headline(metrics: Mapping[str, Any]) -> str:
    """The answer, in a sentence."""
    split = "test" if metrics["test"] else "validation"
    scores = metrics.get(split)
    if not scores or scores["mean"] is None:
        return "The model is unverified: no labelled case was held out to score it on."
    bounds = " (95% interval {:.3f} to {:.3f})".format(*scores["interval"]) if scores["interval"] else ""
    cases = counted(scores["cases"], f"{split} case")
    covered = coverage(scores["labelled_share"])
    caveat = "" if split == "test" else " There is no test case, so this is likely to be too high."
    return f"On {cases}, {MEAN_NAMES[metrics['score']]} is {scores['mean']:.3f}{bounds}.{covered}{caveat}"


def render(
    metrics: Mapping[str, Any],
    card: Card,
    judged: Sequence[Judged],
    histories: Mapping[str, Mapping[str, Any]],
) -> str:
    """`judged` are the slides behind the main scores: the test slides if there are any."""
    split = "test" if metrics["test"] else "validation"
    scores, swarm, mean_name = metrics.get(split), metrics.get("swarm"), MEAN_NAMES[metrics["score"]]
    drawn = {
        "curves": histories and figures.learning_curves(histories, mean_name),
        "similarity": swarm and swarm["experts"] and figures.similarity_map(swarm),
        "precision": scores
        and "precision_by_recall" in scores
        and figures.precision_recall(scores["precision_by_recall"], card),
    }
    return filled(
        "report.html",
        notes=metrics["notes"],
        metrics=metrics,
        card=card,
        headline=headline(metrics),
        split=split,
        scores=scores,
        swarm=swarm,
        score_name=SCORE_NAMES[metrics["score"]],
        mean_name=mean_name,
        figures={name: svg for name, svg in drawn.items() if svg},
        examples=_examples(judged, card),
    )


def _examples(judged: Sequence[Judged], card: Card) -> list[dict[str, Any]]:
    """Slides at even steps from the worst score to the best, each at its most varied place."""
    task = TASKS[card.task]
    scored = [(mean_of_defined(task.scores(item.tally, card)[task.score]), item) for item in judged]
    ranked = sorted((pair for pair in scored if not np.isnan(pair[0])), key=lambda pair: pair[0])
    examples = []
    for rank in np.linspace(0, len(ranked) - 1, min(EXAMPLES, len(ranked))).round().astype(int):
        score, item = ranked[rank]
        row, truth = item.sample.row, item.sample.labels
        view = row.slide.at(card.mpp)
        windows = whole_tiles(view.size, EXAMPLE_SIDE, EXAMPLE_SIDE // 2)
        variety = np.sqrt(task.census(truth, view, windows, len(card.classes))).sum(axis=1)
        window = windows[int(variety.argmax())].intersection(view.whole)
        picture, shown = view.read(window), confident(item.predicted, card)
        pictures = [
            picture,
            *(painted(picture, view.scale, window, labels, card) for labels in (truth, shown)),
        ]
        examples.append({"name": row.name, "site": row.site, "score": score, "pictures": pictures})
    return examples
