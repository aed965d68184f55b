"""`fewslide train`."""

import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import OutputFolder, write_json
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import judge
from fewslide.methods import apply_method
from fewslide.models.bundle import CARD, WEIGHTS, model_name
from fewslide.progress import say
from fewslide.runs.checks import checked
from fewslide.runs.cluster import on_ray
from fewslide.runs.cohort import Cohort, despite_damage
from fewslide.runs.estimate import in_words
from fewslide.runs.leaks import training_record
from fewslide.runs.run import Run
from fewslide.runs.stages import Stages
from fewslide.study.config import all_overrides, flattened
from fewslide.study.settings import PLACES
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.workflows.results import METRICS, REPORT, Result, score_and_report

PLAN = "plan.json"
EARLIER = "earlier-models"
_MODEL = f"model/{WEIGHTS}", f"model/{CARD}"


def train(
    study: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    ray: str | None = None,
    replicas: int = 1,
) -> Result:
    """Train a model on a study, score it, and write `out`/model, metrics.json and report.html.

    `settings` override the study file, as in `{"swarm.k": 7}`. `notes` are shown at the top of the report.
    The same call again resumes. If a few unannotated or test slides cannot be read, the results are written
    without them before an InputError lists them.

    `ray` is "local" or a cluster's address, on which each model trains in `replicas` processes.
    """
    loaded, cohort = checked(Path(study), all_overrides(settings, method=method, preset=preset, seed=seed))
    with OutputFolder(Path(out)) as folder:
        folder.require_free([*_MODEL, PLAN, METRICS, REPORT])
        _refuse_other_settings(folder, loaded)
        folder.remember("study", value=_seen_from(folder.path, Path(study)))
        with on_ray(ray, folder.path, loaded.settings.device, replicas):
            metrics, cohort = despite_damage(cohort, partial(_train, folder, loaded, notes))
    result = Result(folder.path / "model", folder.path / REPORT, metrics)
    cohort.raise_damage(str(result))
    return result


def _seen_from(folder: Path, path: Path) -> str:
    """Relative, so that it still holds when both are moved, unless they are on two of Windows' drives."""
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()


def _train(folder: OutputFolder, study: Study, notes: Sequence[str], cohort: Cohort) -> dict[str, Any]:
    run = Run(study, cohort, Stages(folder.path / "stages"))
    _publish_plan(folder, run)
    fitted = apply_method(run)
    name = model_name(fitted.stage.folder)
    notes = [*notes, *_keep_earlier_model(folder, name)]
    _publish_model(folder, fitted.stage.folder, name, list(run.seen))
    if study.settings.task == "detect" and not run.validation:
        study.notes.append("No case could be held out, so the confidence threshold is not tuned.")
    facts = {"model": name} | run.findings | study.settings.model_dump(include={"preset", "seed"})
    facts |= {"cohort": _counts(run), "stage_seconds": round(sum(run.stages.seconds.values()), 1)}
    facts["notes"] = [*notes, *study.notes]
    histories = {title: model.history() for title, model in run.fitted.items()}
    unbiased = Predictor((run.validated or fitted).load(), run.device)
    validation = judge(unbiased, run.validation, "Scoring validation slides")
    return score_and_report(
        folder, Predictor(fitted.load(), run.device), cohort, validation, facts, histories
    )


def _keep_earlier_model(folder: OutputFolder, new_name: str) -> list[str]:
    """Move the run's model and its report aside if another is to replace them. Return a note that says so."""
    current = folder.path / "model"
    if not (current / CARD).exists() or (name := model_name(current)) == new_name:
        return []
    if "trained_on" in folder.memory:  # A run of 0.2.0 kept the record of its one model here.
        record = {key: folder.memory[key] for key in ("trained_on", "trained_cases") if key in folder.memory}
        folder.remember("models", name, value=record)
        folder.remember("trained_on", value=None)
    for file in (*_MODEL, METRICS, REPORT):
        if (folder.path / file).exists():
            with folder.writing(f"{EARLIER}/{name}/{file}") as path:
                shutil.copyfile(folder.path / file, path)
    # The card goes first, and comes last, so that no kill leaves a mix of two models.
    folder.remove([*reversed(_MODEL), REPORT, METRICS])
    note = f"This model replaces {name}, which is kept with its report in {EARLIER}/{name}."
    say(f"Note: {note}")
    return [note]


def _publish_model(folder: OutputFolder, stage: Path, name: str, taught_by: Sequence[Row]) -> None:
    if not (folder.path / "model" / CARD).exists():
        folder.remove([REPORT, METRICS])
    folder.remember("models", name, value=training_record(taught_by))
    for file in _MODEL:
        with folder.writing(file) as path:
            shutil.copyfile(stage / Path(file).name, path)


def _refuse_other_settings(folder: OutputFolder, study: Study) -> None:
    """A finished model is never replaced by that of another experiment. Its labels may have changed."""
    now = flattened(study.settings.model_dump(mode="json", exclude=PLACES))
    before = folder.memory.get("settings", {})
    changed = [
        f"{key} was {before[key]!r} and is now {now[key]!r}"
        for key in now
        if before.get(key, now[key]) != now[key]
    ]
    if changed and (folder.path / "model" / CARD).exists():
        raise InputError(
            f"{folder.path} holds a model trained with other settings: {'; '.join(changed)}. "
            "Choose another output folder."
        )
    folder.remember("settings", value=now)


def _counts(run: Run) -> dict[str, int]:
    return {
        "annotated_cases": len({sample.row.case for sample in run.annotated}),
        "validation_cases": len(run.plan.validation_cases),
        "unannotated_cases": len({row.case for row in run.unannotated}),
    }


def _publish_plan(folder: OutputFolder, run: Run) -> None:
    with folder.writing(PLAN) as path:
        write_json(path, run.settings.model_dump() | run.plan.model_dump())
    say("Cases: {} annotated, {} for validation, {} unannotated.".format(*_counts(run).values()))
    say(f"Plan: {in_words(run.settings, run.plan, run.device)}.")
    for note in run.study.notes:
        say(f"Note: {note}")
