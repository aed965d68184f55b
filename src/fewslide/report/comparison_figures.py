"""The figures of a comparison, each from the rows of its CSV."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fewslide.evidence.trials import ALL
from fewslide.metrics.statistics import LEVEL
from fewslide.report.drawing import BLUE, GREY, as_svg, legend, palette, short
from fewslide.report.html import Table

_PANELS_IN_A_ROW = 3


def _distinct(rows: Table, key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def _wrapped(name: str, width: int = 16) -> str:
    return textwrap.fill(short(name, 2 * width), width)


def _categories(rows: Table) -> list[str]:
    return [group for group in _distinct(rows, "group") if not group.startswith("site: ")]


def _panels(count: int, size: tuple[float, float], extra: float, **options: Any) -> tuple[Figure, list[Any]]:
    columns, lines = min(count, _PANELS_IN_A_ROW), -(-count // _PANELS_IN_A_ROW)
    figure = Figure(figsize=(extra + size[0] * columns, size[1] * lines))
    axes = list(figure.subplots(lines, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


@as_svg
def scores_by_arm(rows: Table, arms: Sequence[str], score: str) -> Figure:
    """Draw a point for each repeat, and their mean with its interval over cases."""
    groups, colours = _categories(rows), palette(arms)
    figure, panels = _panels(len(groups), (3, 1 + 0.36 * len(arms)), 2.5, sharex=True, sharey=True)
    for group, axes in zip(groups, panels, strict=True):
        for row in (row for row in rows if row["group"] == group):
            y, values = arms.index(row["arm"]), row["values"]
            axes.plot(
                row["case_interval"] or [], [y, y] if row["case_interval"] else [], color=GREY, linewidth=1
            )
            axes.plot(row["mean"], y, "|", color="black", markersize=16, markeredgewidth=2)
            spread = np.linspace(-0.18, 0.18, len(values) + 2)[1:-1]
            axes.scatter(
                values, y + spread, 24, [colours[row["arm"]]], edgecolors="black", linewidths=0.4, zorder=3
            )
        axes.set(title=short(group, 36), xlabel=short(score, 44), ylim=(len(arms) - 0.4, -0.6))
        axes.locator_params("x", nbins=5)
        axes.set_yticks(range(len(arms)), [short(arm, 56) for arm in arms])
    return figure


def _radar_layout(rows: Table) -> tuple[str, list[str], str, list[str]]:
    """Return the key and values of the panels, then of the spokes: the classes, if there are three."""
    classes = _distinct(rows, "class")
    if len(classes) >= 3:
        return "group", _categories(rows), "class", classes
    return "class", classes, "group", [group for group in _distinct(rows, "group") if group != ALL]


def has_radar(rows: Table) -> bool:
    return len(_radar_layout(rows)[3]) >= 3


@as_svg
def radars(rows: Table, arms: Sequence[str]) -> Figure:
    panel_key, titles, spoke_key, spokes = _radar_layout(rows)
    means, colours = {(r[panel_key], r[spoke_key], r["arm"]): r["mean"] for r in rows}, palette(arms)
    angles = np.linspace(0, 2 * np.pi, len(spokes) + 1)
    figure, panels = _panels(len(titles), (3.7, 3.5), 2, subplot_kw={"projection": "polar"})
    for title, axes in zip(titles, panels, strict=True):
        for arm in arms:
            values = [means.get((title, spoke, arm), np.nan) for spoke in [*spokes, spokes[0]]]
            axes.plot(angles, values, ".-", color=colours[arm], linewidth=1.2)
        axes.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1), rlabel_position=180 / len(spokes))
        axes.set_title(short(title, 36), fontweight="bold")
        axes.set_xticks(angles[:-1], [_wrapped(spoke.removeprefix("site: ")) for spoke in spokes], fontsize=8)
        axes.tick_params(axis="x", pad=12)
        axes.tick_params(axis="y", labelsize=7, colors=GREY)
    legend(figure, [Patch(color=colours[arm]) for arm in arms], arms)
    return figure


def _matrix(axes: Any, rows: Table, classes: list[str], groups: list[str], cell: Any) -> None:
    """Draw a grid of classes by groups. `cell` gives a row's colour and its text."""
    for row in rows:
        x, y = classes.index(row["class"]), groups.index(row["group"])
        colour, text = cell(row)
        axes.fill_between([x - 0.48, x + 0.48], y - 0.46, y + 0.46, color=colour, linewidth=0)
        dark = np.dot(colour[:3], [0.3, 0.59, 0.11]) < 0.5
        axes.text(x, y, text, ha="center", va="center", fontsize=8, color="white" if dark else "black")
    axes.set_xticks(range(len(classes)), [_wrapped(name, 12) for name in classes])
    axes.set_yticks(range(len(groups)), [short(group, 44) for group in groups])
    axes.set(xlim=(-0.5, len(classes) - 0.5), ylim=(len(groups) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)


@as_svg
def best_strategies(rows: Table, arms: Sequence[str]) -> Figure:
    classes, groups, colours = _distinct(rows, "class"), _distinct(rows, "group"), palette(arms)
    figure = Figure(figsize=(3 + 1.5 * len(classes), 0.7 + 0.5 * len(groups)))

    def cell(row: Any) -> tuple[Any, str]:
        colour = colours[row["arm"]] if row["significant"] else (0.9, 0.9, 0.9)
        return colour, f"{short(row['arm'], 24)}\n{row['mean']:.3f}"

    _matrix(figure.subplots(), rows, classes, groups, cell)
    return figure


@as_svg
def improvements(rows: Table, score: str) -> Figure:
    classes, groups, arms = (_distinct(rows, key) for key in ("class", "group", "arm"))
    limit = max(float(np.percentile([abs(row["improvement_percent"]) for row in rows], 95)), 1)
    scale = ScalarMappable(Normalize(-limit, limit), "RdBu")
    size = (max(0.95 * len(classes), 2.4), 1 + 0.36 * len(groups))
    figure, panels = _panels(len(arms), size, 3.4, sharey=True)

    def cell(row: Any) -> tuple[Any, str]:
        p = 1 if row["welch_p"] is None else row["welch_p"]
        stars = "**" if p < 0.001 else "*" * (p < LEVEL)
        return scale.to_rgba(row["improvement_percent"]), f"{row['improvement_percent']:+.1f}%{stars}"

    for arm, axes in zip(arms, panels, strict=True):
        own = [row for row in rows if row["arm"] == arm]
        _matrix(axes, own, classes, groups, cell)
        axes.set_title(f"{short(arm, 40)}\nagainst {short(own[0]['baseline'], 32)}", fontsize=9)
    figure.colorbar(scale, ax=panels, label=f"change in {score}, %", aspect=14)
    return figure


@as_svg
def similarities(rows: Table, arms: Sequence[str]) -> Figure:
    figure = Figure(figsize=(8, 3.2 * len(arms)))
    for arm, axes in zip(arms, figure.subplots(len(arms), squeeze=False, sharey=True).flat, strict=True):
        own = [row for row in rows if row["arm"] == arm]
        experts = sorted(_distinct(own, "expert"))
        values = [[row["similarity"] for row in own if row["expert"] == expert] for expert in experts]
        axes.boxplot(values, positions=range(len(experts)), showfliers=False, medianprops={"color": "black"})
        for x, points in enumerate(values):
            axes.plot(x + np.linspace(-0.15, 0.15, len(points) + 2)[1:-1], points, ".", color=BLUE)
        axes.set_xticks(range(len(experts)), map(short, experts), rotation=30, ha="right")
        axes.set(title=short(arm, 56), ylabel="similarity to the best match")
    return figure
