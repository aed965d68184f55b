"""report.html: one file that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewslide.inference.scoring import ScoredSlide
from fewslide.metrics.agreement import ENOUGH_CASES, MIN_CASES
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import ModelConfig
from fewslide.report import figures
from fewslide.report.html import counted, coverage, filled
from fewslide.report.pictures import confident, painted
from fewslide.slides.grid import whole_tiles
from fewslide.tasks import TASKS

EXAMPLES = 6
EXAMPLE_SIDE = 800
MIN_PLOTTED_CASES = 3


def headline(metrics: Mapping[str, Any]) -> str:
    """Return the main score as a sentence."""
    split = "test" if metrics["test"] else "validation"
    scores = metrics.get(split)
    if not scores or scores["mean"] is None:
        return "The model is unverified: no labelled case was held out to score it on."
    bounds = " (95% interval {:.3f} to {:.3f})".format(*scores["interval"]) if scores["interval"] else ""
    cases = counted(scores["cases"], f"{split} case")
    covered = coverage(scores["labelled_share"])
    caveat = "" if split == "test" else " There is no test case, so this is likely to be too high."
    mean_name = TASKS[metrics["task"]].words.mean_name
    return f"On {cases}, {mean_name} is {scores['mean']:.3f}{bounds}.{covered}{caveat}"


def render(
    metrics: Mapping[str, Any],
    config: ModelConfig,
    scored_slides: Sequence[ScoredSlide],
    histories: Mapping[str, Mapping[str, Any]],
) -> str:
    """Return the page. `scored_slides` are those behind the main scores: the test slides, if any."""
    split = "test" if metrics["test"] else "validation"
    scores, swarm = metrics.get(split), metrics.get("swarm")
    mean_name = TASKS[metrics["task"]].words.mean_name
    drawn = {
        "curves": histories and figures.learning_curves(histories, mean_name),
        "agreement": scores
        and scores["cases"] >= MIN_PLOTTED_CASES
        and figures.agreement_plots(scores["agreement"], config),
        "similarity": swarm and swarm["experts"] and figures.similarity_map(swarm),
        "precision": scores
        and "precision_by_recall" in scores
        and figures.precision_recall(scores["precision_by_recall"], config),
    }
    return filled(
        "report.html",
        notes=metrics["notes"],
        metrics=metrics,
        config=config,
        headline=headline(metrics),
        split=split,
        scores=scores,
        swarm=swarm,
        min_cases=MIN_CASES,
        enough_cases=ENOUGH_CASES,
        score_name=TASKS[metrics["task"]].words.score_name,
        mean_name=mean_name,
        figures={name: svg for name, svg in drawn.items() if svg},
        examples=_examples(scored_slides, config),
    )


def _examples(scored_slides: Sequence[ScoredSlide], config: ModelConfig) -> list[dict[str, Any]]:
    """Return slides at even steps from the worst score to the best, each at its most varied place."""
    task = TASKS[config.task]
    scored = [
        (mean_of_defined(task.scores.scores(item.state, config)[task.words.score]), item)
        for item in scored_slides
    ]
    ranked = sorted((pair for pair in scored if not np.isnan(pair[0])), key=lambda pair: pair[0])
    examples = []
    for rank in np.linspace(0, len(ranked) - 1, min(EXAMPLES, len(ranked))).round().astype(int):
        score, item = ranked[rank]
        row, truth = item.sample.row, item.sample.labels
        view = row.slide.at(config.mpp)
        windows = whole_tiles(view.size, EXAMPLE_SIDE, EXAMPLE_SIDE // 2)
        variety = np.sqrt(task.labels.class_counts(truth, view, windows, len(config.classes))).sum(axis=1)
        window = windows[int(variety.argmax())].intersection(view.whole)
        picture, shown = view.read(window), confident(item.predicted, config)
        pictures = [
            picture,
            *(painted(picture, view.scale, window, labels, config) for labels in (truth, shown)),
        ]
        examples.append({"name": row.name, "site": row.site, "score": score, "pictures": pictures})
    return examples
