"""report.html: one file that opens offline."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from fewslide.annotations.labels import Labels
from fewslide.inference.scoring import Judged
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import Card
from fewslide.report import figures
from fewslide.report.pictures import painted
from fewslide.slides.grid import whole_tiles
from fewslide.tasks import TASKS

EXAMPLES = 6
EXAMPLE_SIDE = 800
SCORE_NAMES = {"dice": "Dice", "ap50": "AP50"}
MEAN_NAMES = {"dice": "mean Dice", "ap50": "mAP50"}

_pages = jinja2.Environment(
    loader=jinja2.PackageLoader("fewslide.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_pages.filters["score"] = lambda value: "–" if value is None else f"{value:.3f}"


def headline(metrics: Mapping[str, Any]) -> str:
    """The answer, in a sentence."""
    split = "test" if metrics["test"] else "validation"
    scores = metrics.get(split)
    if not scores or scores["mean"] is None:
        return "The model is unverified: no labelled case was held out to score it on."
    bounds = " (95% interval {:.3f} to {:.3f})".format(*scores["interval"]) if scores["interval"] else ""
    cases = f"{scores['cases']} {split} case{'s' * (scores['cases'] != 1)}"
    caveat = "" if split == "test" else " There is no test case, so this is likely to be too high."
    return f"On {cases}, {MEAN_NAMES[metrics['score']]} is {scores['mean']:.3f}{bounds}.{caveat}"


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
    return _pages.get_template("report.html").render(
        metrics=metrics,
        card=card,
        headline=headline(metrics),
        split=split,
        scores=scores,
        swarm=swarm,
        score_name=SCORE_NAMES[metrics["score"]],
        mean_name=mean_name,
        figures={name: _embedded(svg, "svg+xml") for name, svg in drawn.items() if svg},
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
        picture, boxes = view.read(window), item.predicted.boxes
        shown = Labels(item.predicted.area, boxes[boxes.scores >= card.confidence])
        pictures = [picture, *(painted(picture, view, window, labels, card) for labels in (truth, shown))]
        examples.append(
            {"name": row.name, "site": row.site, "score": score, "pictures": list(map(_jpeg, pictures))}
        )
    return examples


def _jpeg(picture: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=80)
    return _embedded(buffer.getvalue(), "jpeg")


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
