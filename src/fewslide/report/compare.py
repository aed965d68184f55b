"""compare.html."""

from collections.abc import Mapping
from typing import Any

from fewslide.evidence.trials import ALL
from fewslide.metrics.statistics import LEVEL, MIN_VALUES
from fewslide.report import comparison_figures as figures
from fewslide.report.html import Page, Table, counted, coverage, p_text
from fewslide.tasks import TASKS

MAX_BOX_PLOTS = 4
_VERDICTS = {
    (True, True): "That is beyond chance.",
    (True, False): "The repeats agree, but other cases might not.",
    (False, True): "It holds over the cases, but other repeats might not agree.",
    (False, False): "That may be chance.",
}


def comparison_page(results: Mapping[str, Any]) -> Page:
    score, names = TASKS[results["task"]].words.score_name, [arm["name"] for arm in results["arms"]]
    mean_name = TASKS[results["task"]].words.mean_name
    if len(results["counted"]) == 1:
        mean_name = f"{results['counted'][0]} {score}"
    elif results["counted"] != results["classes"]:
        mean_name += f" of {' and '.join(results['counted'])}"
    means = [row for row in results["scores"] if row["class"] is None]
    by_class = [row for row in results["scores"] if row["class"] is not None]
    pooled = {arm["name"] for arm in results["arms"] if arm["pooled"]}
    gains = [row for row in by_class if row["improvement_percent"] is not None]
    best = _best_strategies([row for row in by_class if row["arm"] not in pooled], results["test"])
    first_runs = [row for row in results["similarities"] if row["repeat"] == 1]
    boxed = list(dict.fromkeys(row["arm"] for row in first_runs))[:MAX_BOX_PLOTS]
    drawn = {
        "scores": means and figures.scores_by_arm(means, names, mean_name),
        "radar": figures.has_radar(by_class) and figures.radars(by_class, names),
        "best-strategy": gains and best and figures.best_strategies(best, names),
        "improvement": gains and figures.improvements(gains, score),
        "similarity": boxed and figures.similarities(first_runs, boxed),
    }
    tables = {
        "scores": list(map(_flat, means)),
        "radar": [{key: row[key] for key in ("arm", "group", "class", "mean")} for row in by_class],
        "best-strategy": best,
        "improvement": list(map(_flat, by_class)),
        "similarity": results["similarities"],
        "pseudo-labels": results["pseudo_labels"],
        "cases": [
            {"arm": arm["name"], "repeat": repeat, "case": case, "class": name, results["score"]: value}
            for arm in results["arms"]
            for repeat, cases in enumerate(arm["by_case"], 1)
            for case, values in cases.items()
            for name, value in zip(results["classes"], values, strict=True)
        ],
    }
    overall = [row for row in means if row["group"] == ALL]
    return Page.of(
        "compare.html",
        headline([row for row in overall if row["arm"] not in pooled] or overall, mean_name, results["test"])
        + (coverage(overall[0]["labelled_share"]) if overall else ""),
        {name: svg for name, svg in drawn.items() if svg},
        tables,
        results=results,
        notes=results["notes"],
        overall=overall,
        score_name=score,
        mean_name=mean_name,
        min_values=MIN_VALUES,
    )


def headline(rows: Table, mean_name: str, p_key: str) -> str:
    """Return a sentence on which arm won, by how much, and whether the p-value `p_key` supports it."""
    if not rows:
        return "No test case holds the classes that were to be scored."
    best = max(rows, key=lambda row: row["mean"])
    rivals = [row for row in rows if row["baseline"] == best["arm"]]
    repeats, start = len(best["values"]), f"{best['arm']} has {mean_name} {best['mean']:.3f}"
    if best["baseline"]:
        test, other, sign = best, best["baseline"], 1
    elif rivals:
        test = max(rivals, key=lambda row: row["mean"])
        other, sign = test["arm"], -1
    else:
        return f"{start}, over {counted(repeats, 'repeat')} on {counted(best['cases'], 'case')}."
    bounds, p = sorted(sign * bound for bound in test["gain_interval"] or []), test[p_key]
    evidence = ["95% interval over cases {:.3f} to {:.3f}".format(*bounds)] if bounds else []
    if p is None:
        verdict = "There are too few repeats" if repeats < MIN_VALUES else "The repeats differ too little"
        verdict += " for a p-value."
    else:
        evidence.append(f"p {'' if p < 0.001 else '= '}{p_text(p)} over {repeats} repeats")
        verdict = _VERDICTS[p < LEVEL, bool(bounds) and bounds[0] > 0]
    detail = f" ({'; '.join(evidence)})" if evidence else ""
    lead = f"{best['arm']} did best, with {mean_name} {best['mean']:.3f}"
    return f"{lead}: {abs(test['gain']):.3f} above {other}{detail}. {verdict}"


def _best_strategies(rows: Table, p_key: str) -> Table:
    cells: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in rows:
        cells.setdefault((row["group"], row["class"]), []).append(row)
    winners = [max(cell, key=lambda row: row["mean"]) for cell in cells.values()]
    return [
        {key: row[key] for key in ("group", "class", "arm", "mean", "holm_p", "dunnett_p")}
        | {"significant": row[p_key] is not None and row[p_key] < LEVEL}
        for row in winners
    ]


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    flat = {key: row[key] for key in ("arm", "group", "class")}
    for key, value in row.items():
        if key.endswith("interval"):
            flat[f"{key}_low"], flat[f"{key}_high"] = value or (None, None)
        elif key != "values":
            flat[key] = value
    return flat | {f"repeat_{number}": value for number, value in enumerate(row["values"], 1)}
