"""shift.html."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fewslide.evidence.crops import evenly
from fewslide.evidence.distances import SiteCrops
from fewslide.metrics.fidelity import SAMPLE
from fewslide.models.bundle import ModelConfig
from fewslide.report.drawing import BLUE, GREY, ORANGE, as_svg, legend, palette, short
from fewslide.report.html import Page, Table, counted
from fewslide.study.table import UNKNOWN

EXAMPLES = 8
EXAMPLE_SITES = 24
_SIDE = 128


def shift_page(
    results: Mapping[str, Any], groups: Sequence[SiteCrops], config: ModelConfig, tile: int
) -> Page:
    sites, source = [site["site"] for site in results["sites"]], results["source"]
    before = [row for row in results["fid"] if not row["translated"]]
    fids = {frozenset((row["from"], row["to"])): row["fid"] for row in before}
    gaps = [
        {"site": row["to"], "before": fids[frozenset((source, row["to"]))], "after": row["fid"]}
        | {"halves": round((fids[frozenset([source])] + fids[frozenset([row["to"]])]) / 2, 5)}
        for row in results["fid"]
        if row["translated"]
    ]
    figures = {"fid": _heat_map(before, sites), "tsne": _maps(results["tsne"], source, config)}
    if gaps:
        figures["translation"] = _gaps(gaps)
    tables = {"fid": results["fid"], "tsne": results["tsne"], "translation": gaps}
    tables["nearest-experts"] = (results["nearest_experts"] or {}).get("cases", [])
    return Page.of(
        "shift.html",
        _headline(before, gaps, source),
        figures,
        tables,
        results=results,
        notes=results["notes"],
        task=config.task,
        sample=SAMPLE,
        gaps={gap["site"]: gap for gap in gaps},
        examples=_examples(groups, tile),
    )


def _headline(rows: Table, gaps: Table, source: str) -> str:
    between, within = (
        np.mean([row["fid"] for row in rows if (row["from"] == row["to"]) == same]) for same in (False, True)
    )
    text = f"The mean FID is {between:.0f} between sites, and {within:.0f} between two halves of one site."
    if not gaps:
        return f"{text} There is no other site among the train rows to translate to."
    before, after, halves = (np.mean([gap[key] for gap in gaps]) for key in ("before", "after", "halves"))
    others = counted(len(gaps), "other site")
    text += f" Translation takes {source} from {before:.0f} to {after:.0f} against {others}"
    if after >= before or before <= halves:
        return f"{text}, which closes no gap."
    return f"{text}, which closes {min((before - after) / (before - halves), 1):.0%} of the gap."


def _examples(groups: Sequence[SiteCrops], tile: int) -> list[dict[str, Any]]:
    real = {group.site: group for group in groups if not group.translators}

    def strip(group: SiteCrops) -> np.ndarray:
        crops = evenly(group.crops, lambda crop: crop.class_index)[:EXAMPLES]
        pictures = [cv2.resize(group.pixels(crop, tile), (_SIDE, _SIDE)) for crop in crops]
        return np.hstack([np.pad(p, ((0, 0), (0, 4), (0, 0)), constant_values=255) for p in pictures])

    return [
        {
            "site": group.site,
            "strips": list(map(strip, (SiteCrops("", group.crops), group, real[group.site]))),
        }
        for group in [group for group in groups if group.translators][:EXAMPLE_SITES]
    ]


@as_svg
def _heat_map(rows: Table, sites: list[str]) -> Figure:
    values = np.zeros((len(sites), len(sites)))
    for row in rows:
        first, second = sites.index(row["from"]), sites.index(row["to"])
        values[first, second] = values[second, first] = row["fid"]
    side = 2.6 + 0.36 * min(len(sites), 24)
    figure = Figure(figsize=(side + 1, side))
    axes = figure.subplots()
    image = axes.imshow(values, cmap="viridis", interpolation="none")
    for (y, x), value in np.ndenumerate(values if len(sites) <= 24 else []):
        colour = "white" if value < values.min() + 0.6 * np.ptp(values) else "black"
        axes.text(x, y, f"{value:.0f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(sites)), map(short, sites), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(sites)), map(short, sites))
    figure.colorbar(image, label="FID", shrink=0.6)
    return figure


@as_svg
def _gaps(rows: Table) -> Figure:
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(rows)))
    axes, ys = figure.subplots(), range(len(rows))
    axes.hlines(ys, [row["before"] for row in rows], [row["after"] for row in rows], GREY, linewidth=1)
    marks = {"before": (ORANGE, "o"), "after": (BLUE, "D"), "halves": ("black", "|")}
    handles = [axes.plot([row[key] for row in rows], ys, m, color=c)[0] for key, (c, m) in marks.items()]
    axes.set_yticks(ys, [short(row["site"]) for row in rows])
    axes.set(xlabel="FID", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    legend(figure, handles, ["before translation", "after translation", "two halves of one site"])
    return figure


@as_svg
def _maps(rows: Table, source: str, config: ModelConfig) -> Figure:
    """Draw the t-SNE by site, scanner and class. After translation, the copies replace the source."""
    keys = [key for key in ("site", "scanner", "class") if {row[key] for row in rows} != {UNKNOWN}]
    states = {"before translation": [row for row in rows if not row["translated"]]}
    if any(row["translated"] for row in rows):
        states["after translation"] = [row for row in rows if row["translated"] or row["site"] != source]
    figure = Figure(figsize=(2.6 + 4 * len(states), 4.3 * len(keys)))
    for key, line in zip(keys, figure.subfigures(len(keys), squeeze=False).flat, strict=True):
        names = sorted({row[key] for row in rows})
        colours = palette(config.classes, config.colours) if key == "class" else palette(names)
        panels = line.subplots(1, len(states), squeeze=False, sharex=True, sharey=True).flat
        for (state, points), axes in zip(states.items(), panels, strict=True):
            for marker in "o^x":
                own = [
                    p
                    for p in points
                    if marker == ("x" if p["translated"] else "o^"[p["labelled_by"] == "model"])
                ]
                axes.scatter(
                    [p["x"] for p in own],
                    [p["y"] for p in own],
                    12,
                    np.reshape([colours[p[key]] for p in own], (-1, 3)),
                    marker=marker,
                    linewidths=0.7 * (marker == "x"),
                )
            axes.set(title=f"By {key}, {state}", xticks=[], yticks=[])
        legend(line, [Patch(color=colours[name]) for name in names[:22]], names[:22])
    return figure
