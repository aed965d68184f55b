"""`fewslide evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewslide.errors import InputError, Problems, listed
from fewslide.files import OutputFolder, recall
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import Model, model_folder
from fewslide.models.device import Device
from fewslide.runs.checks import checked
from fewslide.runs.cohort import Cohort, despite_damage
from fewslide.study.classes import require_same_classes
from fewslide.study.table import UNKNOWN
from fewslide.workflows.results import METRICS, REPORT, Result, score_and_report

_WAY_OUT = "Take it out of the test."


def evaluate(model: str | Path, study: str | Path, out: str | Path, *, device: str = "auto") -> Result:
    """Score a model on a study's test rows, and write metrics.json and report.html into `out`.

    If a few slides cannot be read, the others are scored before an InputError lists them.
    """
    source = model_folder(Path(model))
    loaded, cohort = checked(Path(study), to_train=False)
    predictor = Predictor(Model.load(source), Device.choose(device))
    require_same_classes(predictor.card, loaded.settings, "The model", study)
    if not cohort.test:
        way_out = listed(cohort.damaged) or "Put 'test' in the split column of those to score."
        raise InputError(f"{study} has no annotated test slide that can be read. {way_out}")
    _refuse_overlap(cohort, recall(source.resolve().parent), loaded.notes)
    with OutputFolder(Path(out)) as folder:
        if "settings" in folder.memory:
            raise InputError(
                f"{out} holds a training run, whose report would be lost. Choose another folder."
            )
        folder.require_free([METRICS, REPORT])
        metrics, cohort = despite_damage(
            cohort, lambda left: score_and_report(folder, predictor, left, (), {"notes": loaded.notes}, {})
        )
    result = Result(source, folder.path / REPORT, metrics)
    cohort.raise_damage(str(result))
    return result


def _refuse_overlap(cohort: Cohort, run: Mapping[str, Any], notes: list[str]) -> None:
    """A model holds nothing about its slides, but the `run` round it may."""
    problems = Problems()
    cases = {(site.casefold(), case.casefold()) for site, case in run.get("trained_cases", [])}
    for row in (sample.row for sample in cohort.test):
        if row.slide.key in run.get("trained_on", []):
            problems.add(row.place, f"the model was trained or validated on {row.name}. {_WAY_OUT}")
        elif (
            row.site != UNKNOWN
            and row.case != row.name
            and (row.site.casefold(), row.case.casefold()) in cases
        ):
            problems.add(row.place, f"the model was trained on case {row.case} of {row.site}. {_WAY_OUT}")
        elif any(case == row.case.casefold() for _, case in cases):  # Two sites may number cases alike.
            notes.append(
                f"A training case is also named {row.case}. If it is one patient, scores are too high."
            )
    problems.raise_any()
