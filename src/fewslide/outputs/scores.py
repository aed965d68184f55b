"""Writing metrics.json and report.html, for `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewslide.cohort.cohort import Cohort
from fewslide.files import OutputFolder, write_json
from fewslide.flags.reasons import Flagger
from fewslide.flags.scored import flagged_slides
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import ScoredSlide, score_slides, summarise
from fewslide.report.methods_paragraph import methods_paragraph, software
from fewslide.report.model_report import headline, render
from fewslide.version import VERSION

METRICS, REPORT = "metrics.json", "report.html"


@dataclass(frozen=True)
class Result:
    model: Path
    report: Path
    metrics: dict[str, Any]
    """The contents of metrics.json."""

    @property
    def headline(self) -> str:
        return headline(self.metrics)

    def __str__(self) -> str:
        return f"{self.headline}\nModel: {self.model}\nReport: {self.report}"


def score_and_report(
    folder: OutputFolder,
    predictor: Predictor,
    flagger: Flagger,
    cohort: Cohort,
    validation: Sequence[ScoredSlide],
    facts: Mapping[str, Any],
    histories: Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Write metrics.json, with `facts` added, and the report, whose notes name the slides left out."""
    config, sources = predictor.config, [sample.row for sample in cohort.annotated]
    scored_slides = {
        "validation": validation,
        "test": score_slides(predictor, cohort.test, "Scoring test slides"),
    }
    metrics: dict[str, Any] = {
        "format": 1,
        "fewslide": VERSION,
        "software": software(config),
        "task": config.task,
        "score": predictor.task.words.score,
        "classes": config.classes,
    }
    metrics |= {split: summarise(slides, config, sources) for split, slides in scored_slides.items()}
    metrics["flagged"] = flagged_slides(flagger, scored_slides["test"])
    metrics |= {"unverified_sites": cohort.unverified_sites, "damaged": cohort.damaged, **facts}
    metrics["notes"] = list(dict.fromkeys([*cohort.left_out, *facts["notes"]]))
    metrics["methods"] = methods_paragraph(metrics, config)
    page = render(metrics, config, scored_slides["test"] or scored_slides["validation"], histories)
    folder.remove([REPORT])
    with folder.writing(METRICS) as path:
        write_json(path, metrics)
    with folder.writing(REPORT) as path:
        path.write_text(page, encoding="utf-8")
    return metrics
