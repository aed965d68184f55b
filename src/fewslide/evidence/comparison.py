"""From trials to a table of scores, gains and tests. The unit is a repeat or a case, never a tile."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewslide.evidence.arms import Arm, baseline_of
from fewslide.evidence.trials import ALL, Trial
from fewslide.inference.scoring import rounded
from fewslide.metrics.bootstrap import interval, means_of_defined
from fewslide.metrics.statistics import benjamini_hochberg, dunnett, holm, mean_interval, paired_t, welch

SAME_SITE = "same site"
Trials = Mapping[Arm, Sequence[Trial]]


def score_rows(trials: Trials, classes: Sequence[str], counted: Sequence[int]) -> list[dict[str, Any]]:
    """Return a row for each test group, class and arm. The class None is the mean of those `counted`."""
    selections = {None: list(counted)} | {name: [index] for index, name in enumerate(classes)}
    rows = []
    for group in _distinct_groups(trials):
        within: list[dict[str, Any]] = [
            row | {"group": group, "class": name}
            for name, selection in selections.items()
            for row in _arms_side_by_side(trials, group, selection)
        ]
        by_class = [row for row in within if row["class"] is not None]
        for family in (by_class, [row for row in within if row["class"] is None]):
            for row, p in zip(family, benjamini_hochberg([row["welch_p"] for row in family]), strict=True):
                row["welch_p"] = p
        rows += within
    _against_same_site(rows)
    return rows


def _distinct_groups(trials: Trials) -> list[str]:
    """Return the names of the test groups, without those that hold the same cases as another."""
    every = [trial for own in trials.values() for trial in own]
    names: dict[str, str] = {}
    for name in sorted(
        {name for t in every for name in t.groups}, key=lambda n: (n != ALL, n[:5] == "site:", n)
    ):
        names.setdefault(repr([name in t.groups and t.groups[name].cases for t in every]), name)
    return list(names.values())


def _arms_side_by_side(trials: Trials, group: str, selection: list[int]) -> list[dict[str, Any]]:
    """Return the scores, gains and p-values of each arm that has a score in all its repeats."""
    own = {
        arm: [t.groups[group] for t in ts] for arm, ts in trials.items() if all(group in t.groups for t in ts)
    }
    values = {arm: means_of_defined(np.array([g.scores[selection] for g in gs])) for arm, gs in own.items()}
    values = {arm: scores for arm, scores in values.items() if not np.isnan(scores).any()}
    drawn = {
        arm: np.mean([means_of_defined(g.drawn[:, selection]) for g in own[arm]], axis=0)
        if all(len(g.drawn) for g in own[arm])
        else np.zeros(0)
        for arm in values
    }
    rows = {
        arm: {
            "arm": arm.name,
            "cases": len(own[arm][0].cases),
            "labelled_share": own[arm][0].labelled_share,
            "values": rounded(scores),
            "mean": rounded(scores.mean()),
            "repeat_interval": rounded(mean_interval(scores)),
            "case_interval": rounded(interval(drawn[arm])),
        }
        | dict.fromkeys(["baseline", "gain", "gain_interval", "improvement_percent"])
        | dict.fromkeys(["paired_t_p", "holm_p", "dunnett_p", "welch_p", "against_same_site_p"])
        for arm, scores in values.items()
    }
    for base in values:
        rivals = [
            arm
            for arm in values
            if baseline_of(arm, list(trials)) is base
            and [g.cases for g in own[arm]] == [g.cases for g in own[base]]
        ]
        for arm, p in zip(rivals, dunnett([values[arm] for arm in rivals], values[base]), strict=True):
            gain, before = float((values[arm] - values[base]).mean()), float(values[base].mean())
            rows[arm] |= {
                "baseline": base.name,
                "gain": rounded(gain),
                "gain_interval": rounded(interval(drawn[arm] - drawn[base])),
                "improvement_percent": rounded(100 * gain / before) if before else None,
                "paired_t_p": paired_t(values[arm], values[base]),
                "dunnett_p": p,
                "welch_p": welch(values[arm], values[base]),
            }
    for row, p in zip(rows.values(), holm([row["paired_t_p"] for row in rows.values()]), strict=True):
        row["holm_p"] = p
    return list(rows.values())


def _against_same_site(rows: list[dict[str, Any]]) -> None:
    """Add Dunnett's p-value for each test category against the same-site category."""
    for home in (row for row in rows if row["group"] == SAME_SITE):
        away = [
            row
            for row in rows
            if (row["arm"], row["class"]) == (home["arm"], home["class"]) and row["group"].startswith("other")
        ]
        tests = dunnett([np.array(row["values"]) for row in away], np.array(home["values"]))
        for row, p in zip(away, tests, strict=True):
            row["against_same_site_p"] = p


def pseudo_label_rows(trials: Trials, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the pseudo-labels' scores for each arm and class, averaged over the repeats."""
    rows = []
    for arm, own in trials.items():
        if scored := [trial.pseudo_labels for trial in own if trial.pseudo_labels]:
            means = {key: means_of_defined(np.array([s[key] for s in scored], float).T) for key in scored[0]}
            rows += [
                {"arm": arm.name, "class": name}
                | {key: rounded(values[index]) for key, values in means.items()}
                for index, name in enumerate(classes)
            ]
    return rows


def similarity_rows(trials: Trials) -> list[dict[str, Any]]:
    """Return each unannotated case's similarity to its best match, in each run of a swarm."""
    return [
        {"arm": arm.name, "repeat": repeat, "case": case["case"], "similarity": max(case["similarities"])}
        | {"expert": run["swarm"]["experts"][int(np.argmax(case["similarities"]))]}
        for arm, own in trials.items()
        for repeat, trial in enumerate(own, 1)
        for run in trial.runs
        for case in run.get("swarm", {}).get("cases", [])
        if case["similarities"]
    ]


def similarity_tests(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Test each arm's similarities against the first arm's by Welch's t, with one mean for each case."""
    by_arm: dict[str, dict[str, list[float]]] = {}
    for row in rows:
        by_arm.setdefault(row["arm"], {}).setdefault(row["case"], []).append(row["similarity"])
    means = {arm: np.array([np.mean(runs) for runs in cases.values()]) for arm, cases in by_arm.items()}
    first = next(iter(means.values()), np.zeros(0))
    tests = benjamini_hochberg([None if own is first else welch(own, first) for own in means.values()])
    return [
        {"arm": arm, "cases": len(own), "mean": rounded(own.mean()), "welch_p": p}
        for (arm, own), p in zip(means.items(), tests, strict=True)
    ]
