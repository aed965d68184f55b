"""What `train` and `evaluate` leave behind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewslide.files import OutputFolder, write_json
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import Judged, judge, summarise
from fewslide.report.page import headline, render
from fewslide.runs.cohort import Cohort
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
    cohort: Cohort,
    validation: Sequence[Judged],
    facts: Mapping[str, Any],
    histories: Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Write metrics.json, with `facts` added, and the report, whose notes name the slides left out."""
    card, sources = predictor.card, [sample.row for sample in cohort.annotated]
    judged = {"validation": validation, "test": judge(predictor, cohort.test, "Scoring test slides")}
    metrics: dict[str, Any] = {
        "format": 1,
        "fewslide": VERSION,
        "task": card.task,
        "score": predictor.task.score,
        "classes": card.classes,
    }
    metrics |= {split: summarise(slides, card, sources) for split, slides in judged.items()}
    metrics |= {"unverified_sites": cohort.unverified_sites, "damaged": cohort.damaged, **facts}
    metrics["notes"] = list(dict.fromkeys([*cohort.left_out, *facts["notes"]]))
    page = render(metrics, card, judged["test"] or judged["validation"], histories)
    folder.remove([REPORT])
    with folder.writing(METRICS) as path:
        write_json(path, metrics)
    with folder.writing(REPORT) as path:
        path.write_text(page, encoding="utf-8")
    return metrics
