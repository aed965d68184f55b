"""`fewslide train`."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import OutputFolder, write_json
from fewslide.inference.predictor import Predictor
from fewslide.methods import apply_method
from fewslide.models.bundle import CARD, WEIGHTS
from fewslide.progress import say
from fewslide.runs.cohort import Cohort
from fewslide.runs.run import Run
from fewslide.runs.stages import Stages
from fewslide.study.config import flattened
from fewslide.study.study import Study
from fewslide.workflows.results import METRICS, REPORT, Result, score_and_report

PLAN = "plan.json"


def train(
    study: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
) -> Result:
    """Train a model on a study, score it, and write `out`/model, metrics.json and report.html.

    `settings` override the study file, as in `{"swarm.k": 7}`. `notes` are shown at the top of the report.
    The same call again resumes.
    """
    named = {"method": method, "preset": preset, "seed": seed}
    loaded = Study.load(
        Path(study), {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    )
    cohort = Cohort.read(loaded)
    with OutputFolder(Path(out)) as folder:
        folder.require_free([f"model/{CARD}", f"model/{WEIGHTS}", PLAN, METRICS, REPORT])
        _refuse_other_settings(folder, loaded)
        run = Run(loaded, cohort, Stages(folder.path / "stages"))
        for name, amount in zip(loaded.settings.classes, run.plan.class_totals, strict=True):
            if not amount:
                loaded.notes.append(f"No training slide has the class {name}, so the model cannot learn it.")
        _publish_plan(folder, run)
        fitted = apply_method(run)

        folder.memory["trained_on"] = [sample.row.slide.key for sample in cohort.annotated]
        for name in (WEIGHTS, CARD):
            with folder.writing(f"model/{name}") as path:
                shutil.copyfile(fitted.stage.folder / name, path)
        if run.task.needs_calibration and not run.validation:
            loaded.notes.append("No case could be held out, so the confidence threshold is not tuned.")
        facts = run.findings | loaded.settings.model_dump(include={"preset", "seed"})
        facts |= {"cohort": _counts(run), "stage_seconds": round(sum(run.stages.seconds.values()), 1)}
        facts["notes"] = [*notes, *loaded.notes]
        histories = {name: model.history() for name, model in run.fitted.items()}
        metrics = score_and_report(
            folder, Predictor(fitted.load(), run.device), cohort, run.validation, facts, histories
        )
    return Result(folder.path / "model", folder.path / REPORT, metrics)


def _refuse_other_settings(folder: OutputFolder, study: Study) -> None:
    """A finished model is never replaced by that of another experiment. Its labels may have changed."""
    now = flattened(study.settings.model_dump(mode="json", exclude={"device", "slides", "grandqc"}))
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
    folder.memory["settings"] = now


def _counts(run: Run) -> dict[str, int]:
    return {
        "annotated_cases": len({sample.row.case for sample in run.annotated}),
        "validation_cases": len(run.plan.validation_cases),
        "unannotated_cases": len({row.case for row in run.unannotated}),
    }


def _publish_plan(folder: OutputFolder, run: Run) -> None:
    with folder.writing(PLAN) as path:
        write_json(path, run.settings.model_dump() | run.plan.model_dump())
    training = run.plan.training
    length = f"{training.steps} steps" if training.steps else f"{training.epochs} epochs"
    say("Cases: {} annotated, {} for validation, {} unannotated.".format(*_counts(run).values()))
    say(
        f"Plan: {run.settings.method}, {length} with {training.batch} tiles of {training.tile} px a step, "
        f"on {run.device.name} in {'bf16' if run.device.bf16 else 'fp32'}."
    )
    for note in run.study.notes:
        say(f"Note: {note}")
