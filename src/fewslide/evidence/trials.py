"""A trial: one arm in one repeat, trained and scored. It is a stage, so a second comparison only reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fewslide.cohort.cohort import Cohort, slide_key
from fewslide.evidence.pseudo_labels import pseudo_confusion, pseudo_scores
from fewslide.files import digest, file_digest, read_json, write_json
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import (
    ScoredSlide,
    case_states,
    category,
    grouped,
    labelled_share,
    main_scores,
    rounded,
    score_slides,
)
from fewslide.methods.applying import apply_method, start_run, swarms_of
from fewslide.metrics.bootstrap import resamples
from fewslide.models.bundle import model_name
from fewslide.models.encoders import Encoder
from fewslide.slides.artefacts import grandqc_path
from fewslide.stages.cache import Stages
from fewslide.study.settings import PLACES
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample
from fewslide.version import VERSION

ALL = "all cases"
MAX_SITES = 12
"""With more test sites than this, none is a group of its own."""


@dataclass(frozen=True)
class Group:
    """Test cases that are scored together."""

    cases: list[str]
    scores: np.ndarray
    """(C,), NaN for a class that the cases lack."""
    drawn: np.ndarray
    """(D, C): the scores in each bootstrap draw of the cases."""
    labelled_share: float | None


@dataclass(frozen=True)
class Trial:
    groups: dict[str, Group]
    by_case: dict[str, list[float | None]]
    runs: list[dict[str, Any]]
    """For each fold: the model's folder, the seconds of its stages, and the method's findings."""
    pseudo_labels: dict[str, list[float | None]] | None

    @property
    def seconds(self) -> float:
        """The mean time that a fold's model took to make."""
        return fmean(run["seconds"] for run in self.runs)


def run_trial(study: Study, cohorts: Sequence[Cohort], truth: Mapping[Row, Sample], root: Path) -> Trial:
    """Train and score a model on each cohort. `truth` scores the pseudo-labels, and no method sees it."""

    def compute(folder: Path) -> None:
        groups: dict[str, list[ScoredSlide]] = {ALL: []}
        runs, states = [], []
        for cohort in cohorts:
            run = start_run(study, cohort, Stages(root))
            outcome = apply_method(run)
            trained = outcome.model
            scored_slides = score_slides(
                Predictor(trained.load(), run.device), cohort.test, "Scoring test slides"
            )
            groups[ALL] += scored_slides
            sources = [sample.row for sample in cohort.annotated]
            for item in scored_slides:
                groups.setdefault(category(item.sample.row, sources), []).append(item)
            states += [
                pseudo_confusion(s, truth[s.row], run.config) for s in outcome.pseudo_labels if s.row in truth
            ]
            seconds = round(sum(run.stages.seconds.values()), 3)
            model = {"model": trained.key, "name": model_name(trained.stage.folder)}
            cost = {"seconds": seconds, "steps": run.plan.training.steps}
            runs.append({**outcome.findings, **model, **cost, "notes": outcome.notes})
        if len(sites := grouped(groups[ALL], lambda row: row.site)) <= MAX_SITES:
            groups |= {f"site: {site}": items for site, items in sites.items()}
        _save(folder, groups, study, runs, states)

    folder = Stages(root).run("trial", _inputs(study, cohorts, truth), compute, version=2).folder
    stored = read_json(folder / "trial.json")
    with np.load(folder / "drawn.npz") as drawn:
        groups = {
            name: Group(
                group["cases"],
                np.array(group["scores"], float),
                drawn[f"arr_{index}"],
                group["labelled_share"],
            )
            for index, (name, group) in enumerate(stored.pop("groups").items())
        }
    return Trial(groups, **stored)


def _save(
    folder: Path,
    groups: Mapping[str, Sequence[ScoredSlide]],
    study: Study,
    runs: list[dict[str, Any]],
    pseudo_confusions: Sequence[np.ndarray],
) -> None:
    task = TASKS[study.settings.task]
    cases = {name: case_states(items, task) for name, items in groups.items()}
    np.savez(
        folder / "drawn.npz", *(task.scores.resampled(own, resamples(len(own))) for own in cases.values())
    )
    scored = {
        name: {
            "cases": sorted({i.sample.row.case for i in items}),
            "scores": rounded(main_scores(items, task)),
            "labelled_share": labelled_share(items),
        }
        for name, items in groups.items()
    }
    by_case = grouped(groups[ALL], lambda row: row.case)
    pseudo = pseudo_scores(pseudo_confusions) if pseudo_confusions else {}
    trial = {
        "groups": scored,
        "by_case": {case: rounded(main_scores(items, task)) for case, items in by_case.items()},
        "runs": runs,
        "pseudo_labels": {name: rounded(values) for name, values in pseudo.items()} or None,
    }
    write_json(folder / "trial.json", trial)


def _inputs(study: Study, cohorts: Sequence[Cohort], truth: Mapping[Row, Sample]) -> dict[str, Any]:
    """Return all that the stages within a trial depend on. Named encoders never change, but a folder may."""
    settings = study.settings

    def described(row: Row, labels: Sample | None) -> list[object]:
        return [slide_key(row), row.case, row.site, row.scanner, labels and labels.key]

    masks = [grandqc_path(row.slide, study.grandqc) for cohort in cohorts for row in cohort.unannotated]
    local = [name for name in (settings.encoder, settings.network.encoder) if (study.folder / name).is_dir()]
    return {
        "settings": settings.model_dump(mode="json", exclude=PLACES),
        "cohorts": digest(
            [
                [[described(s.row, s) for s in part] for part in (cohort.annotated, cohort.test)]
                + [[described(row, truth.get(row)) for row in cohort.unannotated]]
                for cohort in cohorts
            ]
        ),
        "grandqc": digest([mask and file_digest(mask) for mask in masks]),
        "encoders": [Encoder.find(name, folder=study.folder).identity for name in local],
        "swarms": [swarm.key for swarm in swarms_of(study)],
        "fewslide": VERSION,
    }
