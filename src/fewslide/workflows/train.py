"""`fewslide train`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fewslide.cohort.cohort import Cohort, amounts, despite_damage, slide_key
from fewslide.errors import InputError, located
from fewslide.files import OutputFolder, write_json
from fewslide.flags.reasons import Flagger
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import score_slides
from fewslide.loading.checks import checked
from fewslide.methods.applying import apply_method, start_run
from fewslide.models.bundle import model_name
from fewslide.outputs.run_folder import (
    MODEL_FILES,
    PLAN,
    keep_earlier_model,
    keeps_light_network,
    publish_model,
    refuse_other_settings,
)
from fewslide.outputs.scores import METRICS, REPORT, Result, score_and_report
from fewslide.outputs.training_facts import training_facts
from fewslide.planning.estimate import in_words
from fewslide.progress import say
from fewslide.runs.earlier import EarlierModel
from fewslide.runs.run import Run
from fewslide.stages.cache import Stages
from fewslide.stages.cluster import on_ray
from fewslide.study.config import all_overrides, flattened, given_settings
from fewslide.study.study import STUDY, Study


def train(
    study: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: str | Path | None = None,
    notes: Sequence[str] = (),
    ray: str | None = None,
    replicas: int = 1,
) -> Result:
    """Train a model on a study, score it, and write `out`/model, metrics.json and report.html.

    `settings` override the study file, as in `{"swarm.k": 7}`. `notes` are shown at the top of the report.
    The same call again resumes. If a few unannotated or test slides cannot be read, the results are written
    without them before an InputError lists them.

    `minutes` is a time budget, to which the work is fitted.
    `from_model` is a model, or its run, to continue from. Its classes are matched with the study's by name.
    `ray` is "local" or a cluster's address, on which each model trains in `replicas` processes.
    """
    overrides = all_overrides(settings, method=method, preset=preset, seed=seed, minutes=minutes)
    earlier = None if from_model is None else EarlierModel.open(Path(from_model))
    if earlier and earlier.folder.is_relative_to(Path(out).resolve()):
        raise InputError(f"{out} holds the model to continue from. Choose another output folder.")
    path = Path(study) / STUDY if Path(study).is_dir() else Path(study)
    if not earlier and keeps_light_network(Path(out)):
        overrides = _with_light_network(path, overrides)
    loaded, cohort = _continuing(earlier, path, overrides) if earlier else checked(Path(study), overrides)
    with OutputFolder(Path(out)) as folder:
        folder.require_free([*MODEL_FILES, PLAN, METRICS, REPORT])
        refuse_other_settings(folder, loaded)
        folder.remember("study", value=_relative_path(folder.path, Path(study)))
        with on_ray(ray, folder.path, loaded.settings.device, replicas):
            metrics, cohort = despite_damage(cohort, partial(_train, folder, loaded, earlier, notes))
    result = Result(folder.path / "model", folder.path / REPORT, metrics)
    cohort.raise_damage(str(result))
    return result


def _with_light_network(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Add the light network to the overrides, unless they or the study choose one."""
    with located(path):
        given = flattened(given_settings(path, overrides))
    return overrides if "network.architecture" in given else overrides | {"network.architecture": "light"}


def _continuing(earlier: EarlierModel, path: Path, overrides: Mapping[str, Any]) -> tuple[Study, Cohort]:
    """Return the checked study with the earlier model's network, and the cohort with the cases it saw."""
    with located(path):
        required = earlier.settings_for(given_settings(path, overrides), path.parent)
    study, cohort = checked(path, {**overrides, **required})
    if not cohort.annotated:
        raise InputError(f"{path} has no annotated training slide, which --from needs.")
    notes = earlier.record.refuse([sample.row for sample in cohort.test])
    cases = {sample.row.case for sample in cohort.annotated}
    seen = earlier.record.cases_seen([row for row in study.rows if row.case in cases])
    if seen:
        notes.append(f"It learnt from {len(seen)} of the annotated cases, so those cannot validate.")
    if cases - seen and earlier.record.gaps():
        notes.append("Its record is incomplete, so it may have learnt from the validation cases too.")
    notes = [f"On the earlier model {earlier.name}: {note}" for note in notes]
    return replace(study, notes=(*study.notes, *notes)), replace(cohort, seen=seen)


def _relative_path(folder: Path, path: Path) -> str:
    """Return `path` relative to `folder`, so that both can move, unless they are on two drives."""
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()


def _train(
    folder: OutputFolder, study: Study, earlier: EarlierModel | None, notes: Sequence[str], cohort: Cohort
) -> dict[str, Any]:
    run = start_run(study, cohort, Stages(folder.path / "stages"), earlier)
    _publish_plan(folder, run)
    outcome = apply_method(run)
    trained, name = outcome.model, model_name(outcome.model.stage.folder)
    inherited = earlier.notes(trained.config(), bool(run.validation)) if earlier else []
    notes = [*notes, *keep_earlier_model(folder, name), *inherited, *study.notes, *outcome.notes]
    publish_model(
        folder,
        trained.stage.folder,
        name,
        sorted(trained.rows, key=slide_key),
        earlier.record if earlier else None,
    )
    folder.remember("continued_from", value=earlier and earlier.name)
    facts = {"model": name, **outcome.findings} | study.settings.model_dump(include={"preset", "seed"})
    facts |= {"cohort": _counts(run), "stage_seconds": round(sum(run.stages.seconds.values()), 1)}
    facts |= {"training": training_facts(run, outcome), "continued_from": earlier and earlier.name}
    taught = amounts(run.annotated + run.validation * bool(outcome.validated), run.settings)[:-1].tolist()
    facts["notes"] = notes + run.task.calibration.caveats(trained.config(), taught)
    histories = {model.name: model.history() for model in outcome.trainings}
    unbiased = Predictor((outcome.validated or trained).load(), run.device)
    validation = score_slides(unbiased, run.validation, "Scoring validation slides")
    predictor = Predictor.open(trained.stage.folder, run.device.name)  # As `predict` will, cache included.
    flagger = Flagger.of(trained.stage.folder)
    return score_and_report(folder, predictor, flagger, cohort, validation, facts, histories)


def _counts(run: Run) -> dict[str, int]:
    return {
        "annotated_cases": len({sample.row.case for sample in run.annotated}),
        "validation_cases": len(run.plan.validation_cases),
        "unannotated_cases": len({row.case for row in run.unannotated}),
    }


def _publish_plan(folder: OutputFolder, run: Run) -> None:
    with folder.writing(PLAN) as path:
        write_json(path, run.settings.model_dump() | run.plan.model_dump())
    partly = len({sample.row.case for sample in run.annotated} & {row.case for row in run.unannotated})
    counts = "Cases: {} annotated, {} for validation, {} unannotated.".format(*_counts(run).values())
    say(counts + f" Partly annotated, and so counted twice: {partly}." * bool(partly))
    say(f"Plan: {in_words(run.settings, run.plan, run.device)}.")
    for note in run.study.notes:
        say(f"Note: {note}")
