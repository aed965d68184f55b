"""The cohorts of one repeat: which cases are annotated, unannotated and tested."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError, did_you_mean
from fewslide.evidence.arms import Arm
from fewslide.tasks.samples import Sample


def draw_cohorts(
    cohort: Cohort, held_back: Sequence[Sample], arm: Arm, folds: int | None, seed: int
) -> list[Cohort]:
    """Return a cohort for each fold, or just one. `held_back` are hidden labels of unannotated slides."""
    parts = _folds(cohort, folds, seed) if folds else [cohort]
    return [_varied(part, held_back, arm, seed) for part in parts]


def _shuffled(cases: Iterable[str], seed: int) -> list[str]:
    names = sorted(set(cases))
    return [names[index] for index in np.random.default_rng([seed, 1]).permutation(len(names))]


def cases_to_test(cohort: Cohort) -> set[str]:
    """Return the annotated cases that cross-validation may test: none whose labels began as predictions."""
    cases = {sample.row.case for sample in cohort.annotated}
    return cases - {sample.row.case for sample in cohort.annotated if sample.from_model}


def _folds(cohort: Cohort, count: int, seed: int) -> list[Cohort]:
    """Split the cohort so that each annotated case is tested once, with none of its slides trained on."""
    for row, other in cohort.copies:
        raise InputError(
            f"{row.name} ({row.place}) shows the same scan as {other.name} ({other.place}), so a fold would "
            "train on one and test on the other. Remove one row, or give both the same case."
        )
    cases = _shuffled(cases_to_test(cohort), seed)
    if not 2 <= count <= len(cases):
        raise InputError(
            f"{len(cases)} annotated cases cannot make {count} folds. Each needs a case or more."
        )
    return [
        replace(
            cohort,
            annotated=[sample for sample in cohort.annotated if sample.row.case not in tested],
            unannotated=[row for row in cohort.unannotated if row.case not in tested],
            test=[sample for sample in cohort.annotated if sample.row.case in tested],
        )
        for tested in (set(cases[fold::count]) for fold in range(count))
    ]


def _varied(cohort: Cohort, held_back: Sequence[Sample], arm: Arm, seed: int) -> Cohort:
    """Apply the arm's condition to the cohort. Draws are nested: a repeat's 5 cases are among its 10."""
    condition, own = arm.condition, cohort.annotated
    hidden, own_cases = set(cohort.unannotated), {sample.row.case for sample in own}
    spare = [sample for sample in held_back if sample.row in hidden]
    annotated = own
    if "annotated" in condition or "source_site" in condition:
        annotated = own + spare
    if "source_site" in condition:
        site, sites = str(condition["source_site"]), {sample.row.site for sample in annotated}
        if site not in sites:
            raise InputError(f"No labelled training slide is from {site!r}.{did_you_mean(site, sites)}")
        annotated = [sample for sample in annotated if sample.row.site == site]
    if "annotated" in condition:
        cases = _shuffled((sample.row.case for sample in annotated), seed)
        cases.sort(key=lambda case: case not in own_cases)
        chosen = _first(cases, condition, "annotated", least=1)
        annotated = [sample for sample in annotated if sample.row.case in chosen]

    taken = {sample.row for sample in annotated}
    unannotated = [row for row in [*(sample.row for sample in own), *cohort.unannotated] if row not in taken]
    if "unannotated" in condition:
        chosen = _first(_shuffled((row.case for row in unannotated), seed), condition, "unannotated", least=0)
        unannotated = [row for row in unannotated if row.case in chosen]
    if arm.is_pooled:
        hidden = set(unannotated)
        revealed = [sample for sample in own + spare if sample.row in hidden]
        if not revealed:
            raise InputError(
                "pooled needs labels that the other methods lack. Give a study that has them as --labels, "
                "or hide some with --vary annotated=N."
            )
        annotated, unannotated = annotated + revealed, []
    return replace(cohort, annotated=annotated, unannotated=unannotated)


def _first(cases: list[str], condition: Mapping[str, Any], key: str, least: int) -> set[str]:
    count = condition[key]
    if type(count) is not int or not least <= count <= len(cases):
        raise InputError(
            f"{key}={count} cannot be drawn. Give a number of cases from {least} to {len(cases)}."
        )
    return set(cases[:count])
