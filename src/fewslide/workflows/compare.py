"""`fewslide compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError, Problems, did_you_mean, located
from fewslide.evidence.arms import Arm, make_arms
from fewslide.evidence.budget import matched_budget, rivals_to_match
from fewslide.evidence.comparison import (
    Trials,
    pseudo_label_rows,
    score_rows,
    similarity_rows,
    similarity_tests,
)
from fewslide.evidence.draws import cases_to_test, draw_cohorts
from fewslide.evidence.trials import Trial, run_trial
from fewslide.files import OutputFolder
from fewslide.loading.checks import checked, find_encoders
from fewslide.loading.settings import load_settings, settings_from
from fewslide.loading.study import load_study
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.progress import say
from fewslide.report.compare import comparison_page
from fewslide.stages.cache import each
from fewslide.stages.cluster import on_ray
from fewslide.study.classes import class_index, require_same_classes
from fewslide.study.config import all_overrides, overridden
from fewslide.study.labelling import Labelling
from fewslide.study.study import STUDY, Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample

FOLDS = 5
REPEATS = 3


def compare(
    study: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    methods: str | Sequence[str] = ("supervised", "auto"),
    repeats: int | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    folds: int | None = None,
    labels: str | Path | None = None,
    classes: Sequence[str] = (),
    equal_time: bool | None = None,
    preset: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    ray: str | None = None,
) -> Findings:
    """Train each method under each condition, `repeats` times, and write compare.html and compare.json.

    The first method is the baseline. Several studies are draws of one cohort, which the repeats take in turn.
    `vary` gives values to settings, or to `annotated`, `unannotated` and `source_site`. `labels` is a study
    with held-back labels of the unannotated slides. `classes` are those that the mean score is over.
    With `equal_time`, the default but for the paper preset, `supervised` gets the slowest method's budget.
    `ray` is "local" or a cluster's address, on which the trials run side by side.
    """
    paths = [Path(study)] if isinstance(study, str | Path) else list(map(Path, study))
    repeats = max(REPEATS, len(paths)) if repeats is None else repeats
    if not 0 < len(paths) <= repeats:
        raise InputError(f"{len(paths)} studies were given for {repeats} repeats. Each study needs a repeat.")
    arms = make_arms(methods, vary or {})
    shared = all_overrides(settings, preset=preset, seed=seed)
    sources = [_Source.read(path, shared, labels) for path in paths]
    first = sources[0].study.settings
    for source in sources:
        require_same_classes(source.study.settings, first, source.path, paths[0])
    if not folds and not all(source.cohort.test for source in sources):
        folds = min(FOLDS, *(len(cases_to_test(source.cohort)) for source in sources))
    counted = [class_index(name, first.classes) for name in classes] or list(range(len(first.classes)))
    # Every arm is resolved before any is trained, so that a mistyped one stops nothing halfway.
    planned = {
        (arm, repeat): sources[repeat % len(sources)].resolve(arm, first.seed + repeat, folds)
        for repeat in range(repeats)
        for arm in arms
    }
    equal_time = first.preset != "paper" if equal_time is None else equal_time
    rivals = {arm: rivals_to_match(arm, arms) if equal_time else [] for arm in arms}
    done: dict[tuple[Arm, int], Trial] = {}

    def tried(job: tuple[int, int]) -> Trial:
        arm, repeat = arms[job[0]], job[1]  # Numbers, since an arm loses its identity in another process.
        own, cohorts = planned[arm, repeat]
        if ray is None:
            say(f"Repeat {repeat + 1} of {repeats}: {arm.name}")

        def trial_with(changes: Mapping[str, Any]) -> Trial:
            changed = replace(own, settings=settings_from(overridden(own.settings.model_dump(), changes)))
            return run_trial(changed, cohorts, sources[repeat % len(sources)].truth, Path(out) / "stages")

        with located(arm.name):
            others = {rival: done[rival, repeat] for rival in rivals[arm]}
            return trial_with(matched_budget(own.settings, others, trial_with) if others else {})

    with OutputFolder(Path(out)) as folder:
        reserve(folder, "compare")
        with on_ray(ray, folder.path, first.device):
            for is_matched in (False, True):  # A matched arm needs the times of its rivals.
                jobs = [(arms.index(a), repeat) for a, repeat in planned if bool(rivals[a]) == is_matched]
                for (index, repeat), trial in zip(jobs, each(tried, jobs, "Trials"), strict=True):
                    done[arms[index], repeat] = trial
        trials = {arm: [done[arm, repeat] for repeat in range(repeats)] for arm in arms}
        notes = [note for source in sources for note in (*source.cohort.left_out, *source.study.notes)]
        results = _results(trials, sources[0].study, counted, notes) | {"repeats": repeats, "folds": folds}
        results["equal_time"] = [arm.name for arm in arms if rivals[arm]]
        findings = publish(folder, "compare", results, comparison_page(results))
    for source in sources:
        source.cohort.raise_damage(str(findings))
    return findings


@dataclass(frozen=True)
class _Source:
    path: Path
    overrides: Mapping[str, Any]
    study: Study
    cohort: Cohort
    held_back: list[Sample]

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any], labels: str | Path | None) -> _Source:
        study, cohort = checked(path, {**overrides, "method": "supervised"}, for_any_method=True)
        held_back = []
        if labels:
            other = load_study(Path(labels))
            require_same_classes(other.settings, study.settings, labels, path)
            rows = {row.slide.key: row for row in cohort.unannotated}
            known = Cohort.read(replace(other, rows=[row for row in other.rows if row.slide.key in rows]))
            held_back = [replace(s, row=rows[s.row.slide.key]) for s in known.annotated + known.test]
            if not held_back:
                raise InputError(f"{labels} has no labels for the unannotated slides of {path}.")
        return cls(path / STUDY if path.is_dir() else path, overrides, study, cohort, held_back)

    @property
    def truth(self) -> dict[Row, Sample]:
        return {sample.row: sample for sample in self.cohort.annotated + self.held_back}

    def resolve(self, arm: Arm, seed: int, folds: int | None) -> tuple[Study, list[Cohort]]:
        with located(arm.name):
            settings = load_settings(self.path, {**self.overrides, **arm.overrides, "seed": seed})
            for key in Labelling.model_fields:
                if getattr(settings, key) != getattr(self.study.settings, key):
                    raise InputError(f"{key} changes the test labels, so the arms could not be compared.")
            sites = {row.site for row in self.study.rows if row.split == "train"}
            for site in set(settings.adapt_sites or []) - sites:
                raise InputError(f"no train row is from {site!r}.{did_you_mean(site, sites)}")
            study, problems = replace(self.study, settings=settings), Problems()
            find_encoders(study, problems)
            problems.raise_any()
            return study, draw_cohorts(self.cohort, self.held_back, arm, folds, seed)


def _results(trials: Trials, study: Study, counted: Sequence[int], notes: list[str]) -> dict[str, Any]:
    settings, similarities = study.settings, similarity_rows(trials)
    arms = []
    for arm, own in trials.items():
        runs = [run for trial in own for run in trial.runs]
        notes += [f"{arm.name}: {note}" for run in runs for note in run["notes"]]
        arms.append(
            {"name": arm.name, "method": arm.method, "condition": arm.condition, "pooled": arm.is_pooled}
            | {"seconds": round(float(np.mean([trial.seconds for trial in own])), 1)}
            | {"model_names": [run["name"] for run in runs], "steps": [run["steps"] for run in runs]}
            | {"models": [f"stages/{run['model']}" for run in runs]}
            | {"guards": [run["auto"] for run in runs if "auto" in run]}
            | {"by_case": [trial.by_case for trial in own]}
        )
    return {
        "format": 1,
        "task": settings.task,
        "score": TASKS[settings.task].words.score,
        "test": "dunnett_p" if settings.preset == "paper" else "holm_p",
        "classes": settings.classes,
        "counted": [settings.classes[index] for index in counted],
        "arms": arms,
        "scores": score_rows(trials, settings.classes, counted),
        "pseudo_labels": pseudo_label_rows(trials, settings.classes),
        "similarities": similarities,
        "similarity_tests": similarity_tests(similarities),
        "notes": list(dict.fromkeys(notes)),
    }
