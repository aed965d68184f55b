"""The figures of a model's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fewslide.models.bundle import ModelConfig
from fewslide.report.drawing import BLUE, GREY, ORANGE, as_svg, legend, palette, short

_NAMED_ROWS = 120
_PLOTTED_CLASSES = 16


@as_svg
def learning_curves(histories: Mapping[str, Mapping[str, Any]], score: str) -> Figure:
    """Draw a panel for each model, but one for all experts."""
    panels: dict[str, list[Mapping[str, Any]]] = {}
    for name, history in histories.items():
        panels.setdefault("Experts" if name.startswith("Expert ") else name, []).append(history)
    figure = Figure(figsize=(max(2.6 * len(panels), 4), 4))
    axes = figure.subplots(2, len(panels), squeeze=False, sharex="col")
    for (title, group), top, bottom in zip(panels.items(), *axes, strict=True):
        top.set_title(title)
        bottom.set(xlabel="step", ylim=(0, 1.03))
        for history in group:
            spans = np.array_split(
                np.column_stack([history["steps"], history["losses"]]), min(len(history["steps"]), 30)
            )
            top.plot(*np.transpose([span.mean(axis=0) for span in spans]), color=GREY, linewidth=0.9)
            if checks := dict(history["checks"]):
                bottom.plot(list(checks), list(checks.values()), ".-", color=BLUE, linewidth=0.9)
                bottom.plot(history["kept_step"], checks[history["kept_step"]], "o", color=ORANGE)
        top.set_ylim(bottom=0)
        if not any(history["checks"] for history in group):
            bottom.text(0.5, 0.5, "nothing held out", ha="center", color=GREY, transform=bottom.transAxes)
    axes[0, 0].set_ylabel("training loss")
    axes[1, 0].set_ylabel(f"validation {score}")
    return figure


@as_svg
def agreement_plots(agreement: Mapping[str, Any], config: ModelConfig) -> Figure:
    """Draw a row for each class, with a scatter plot and a Bland-Altman plot of each of its measures."""
    rows, each = min(len(config.classes), _PLOTTED_CLASSES), len(agreement) // len(config.classes)
    figure = Figure(figsize=(5.4 * each, 2.4 * rows))
    panels = figure.subplots(rows, 2 * each, squeeze=False).reshape(-1, 2)
    for (name, found), (scatter, differences) in zip(agreement.items(), panels, strict=False):
        pairs = [[own["annotated"], own["predicted"]] for own in found["by_case"].values()]
        annotated, predicted = np.array(pairs, float).T
        top = np.nanmax([*annotated, *predicted, 0]) or 1
        span = -0.05 * top, 1.05 * top
        scatter.plot(span, span, color=GREY, linewidth=0.8)
        scatter.plot(annotated, predicted, "o", color=BLUE, markersize=4, alpha=0.7)
        scatter.set(title=short(name), xlabel="annotated", ylabel="predicted", xlim=span, ylim=span)
        differences.axhline(0, color=GREY, linewidth=0.8)
        if found["limits"]:
            differences.axhline(found["bias"], color=ORANGE, linewidth=1)
            for limit in found["limits"]:
                differences.axhline(limit, color=ORANGE, linewidth=1, linestyle="--")
        means = (annotated + predicted) / 2
        differences.plot(means, predicted - annotated, "o", color=BLUE, markersize=4, alpha=0.7)
        differences.set(title=short(name), xlabel="mean of both", ylabel="predicted - annotated", xlim=span)
        for axes in (scatter, differences):
            axes.locator_params(nbins=4)
    return figure


@as_svg
def similarity_map(swarm: Mapping[str, Any]) -> Figure:
    """Draw the experts' similarities to each other, and below them those of the unannotated cases."""
    experts = swarm["experts"]
    cases = [case for case in swarm["cases"] if case["similarities"]]
    cases.sort(key=lambda case: (np.argmax(case["similarities"]), -max(case["similarities"])))
    values = np.array(swarm["among_experts"] + [case["similarities"] for case in cases])
    names = experts + [case["case"] for case in cases]
    figure = Figure(figsize=(3.5 + 0.42 * len(experts), 1.6 + 0.15 * min(max(len(names), 16), _NAMED_ROWS)))
    axes = figure.subplots()
    image = axes.imshow(values, cmap="viridis", aspect="auto", interpolation="none")
    axes.axhline(len(experts) - 0.5, color="white", linewidth=3)
    chosen = [
        (experts.index(c["expert"]), len(experts) + n) for n, c in enumerate(cases) if c["expert"] is not None
    ]
    axes.plot(*np.reshape(chosen, (-1, 2)).T, "o", markersize=4, color="white", markeredgecolor="black")
    axes.set_xticks(range(len(experts)), map(short, experts), rotation=45, ha="left", rotation_mode="anchor")
    axes.xaxis.tick_top()
    named = names if len(names) <= _NAMED_ROWS else []
    axes.set_yticks(range(len(named)), map(short, named), fontsize=7)
    label = (
        "mean cosine"
        if swarm["distance"] == "cosine"
        else f"minus the mean {swarm['distance'].upper()} distance"
    )
    figure.colorbar(image, label=label, shrink=min(1, 24 / len(names)), anchor=(0, 1))
    return figure


@as_svg
def precision_recall(curves: Mapping[str, list[float]], config: ModelConfig) -> Figure:
    figure = Figure(figsize=(5.4, 3.6))
    axes = figure.subplots()
    colours = palette(config.classes, config.colours)
    lines = [
        axes.plot(np.linspace(0, 1, len(curve)), curve, color=colours[name])[0]
        for name, curve in curves.items()
    ]
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    legend(figure, lines, list(curves))
    return figure
