"""measure.html: the cohort's distributions by site, and each case with its pictures."""

import base64
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib.ticker import MaxNLocator

from fewslide.measuring.cohort import CaseResult
from fewslide.measuring.columns import Column
from fewslide.measuring.picture import LEFT_OUT, PLAIN, colours_of, paled
from fewslide.measuring.slide import Question
from fewslide.report.html import counted, filled

OPEN_CHARTS = 6
LISTED_NUMBERS = 3
_GOLDEN = (5**0.5 - 1) / 2


def measure_page(
    question: Question, columns: Sequence[Column], cases: Sequence[CaseResult], notes: list[str], out: Path
) -> tuple[str, str]:
    """Return the headline and the HTML."""
    ranked = sorted((each for each in columns if each.rank is not None), key=lambda each: each.rank or 0)
    values = {each.name: {case.cells[each.name] for case in cases} - {None} for each in ranked}
    # A share that is all or nothing in every case, as with one class, or within it, shows nothing.
    shown = [each for each in ranked if values[each.name] not in (set(), {0}, {1})] or columns[:1]
    measured = sum(bool(case.cells["slides measured"]) for case in cases)
    where = f", within {question.within}" if question.within else ""
    headline = f"Measured {measured} of {counted(len(cases), 'case')}{where}."
    legend = [
        (each.name, paled(colour) if question.has_objects and not is_dot else colour, is_dot)
        for each, colour in colours_of(question.classes).items()
        for is_dot in [question.sources[each.source or 0].has_objects]
    ]
    legend += [("measured tissue", PLAIN, False)] * all(source.has_objects for source in question.sources)
    totals = [each for each in columns if each.name.endswith("objects")]
    return headline, filled(
        "measure.html",
        headline=headline,
        question=question,
        notes=notes,
        cases=cases,
        flagged=[number for number, case in enumerate(cases) if case.cells["flags"]],
        with_gaps=[number for number, case in enumerate(cases) if case.cells["gaps"]],
        charts=[_chart(column, cases) for column in shown],
        open_charts=OPEN_CHARTS,
        listed=list(dict.fromkeys([*shown[:LISTED_NUMBERS], *totals, columns[0]])),
        legend=[*legend, ("not measured", LEFT_OUT, False)],
        title=_title,
        text=_text,
        link=lambda path: _link(path, out),
        png=lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}",
    )


def _chart(column: Column, cases: Sequence[CaseResult]) -> dict[str, Any]:
    """Return a strip of points for each site. Positions are percentages of the axis."""
    by_site = defaultdict(list)
    for number, case in enumerate(cases):
        if (value := case.cells[column.name]) is not None:
            by_site[case.cells["site"]].append((value, number))
    values = [value for points in by_site.values() for value, _ in points]
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, max(values) or 1)
    strips = [
        {
            "site": site,
            "quartiles": np.percentile([value for value, _ in points], [25, 50, 75]),
            "points": [
                (value, number, (rank * _GOLDEN + 0.5) % 1)
                for rank, (value, number) in enumerate(sorted(points))
            ],
        }
        for site, points in sorted(by_site.items())
    ]
    return {
        "column": column,
        "strips": strips,
        "ticks": [(tick, f"{100 * tick:g}%" if column.is_share else f"{tick:,g}") for tick in ticks],
        "percent": 100 / ticks[-1],
        "cases": len(values),
        "quartiles": np.percentile(values, [25, 50, 75]),
    }


def _title(column: Column) -> str:
    return column.name.replace(" mm2", " mm²").replace("diameter um", "diameter, µm")


def _text(column: Column, value: float | None) -> str:
    if value is None:
        return "–"
    if column.is_share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if value >= 100 or not column.digits else f"{value:.3g}"


def _link(path: Path, out: Path) -> str:
    try:
        return quote(Path(os.path.relpath(path.resolve(), out.resolve())).as_posix())
    except ValueError:  # It is on another drive.
        return path.resolve().as_uri()
