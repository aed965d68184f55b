"""The page of `suggest`, and its contact sheets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fewslide.annotations.labels import Labels
from fewslide.evidence.coverage import Choice
from fewslide.models.bundle import ModelConfig
from fewslide.report.html import Page, counted
from fewslide.report.pictures import painted
from fewslide.study.table import Row

CELL, GAP, COLUMNS = 360, 6, 4
FRAME = "#0072b2"


def reason(choice: Choice) -> str:
    if others := choice.stands_for:
        return (
            f"{choice.reason} It is the nearest match for {counted(len(others), 'other unannotated case')}."
        )
    return choice.reason


def contact_sheet(
    choice: Choice, mpp: float, predicted: Mapping[Row, Labels], config: ModelConfig | None
) -> Image.Image:
    """Return a sheet of each slide with its regions framed, and each region with any predictions."""
    pictures = []
    for row in dict.fromkeys(region.row for region in choice.regions):
        view, overview = row.slide.at(mpp), row.slide.overview(mpp, CELL)
        windows = [region.window for region in choice.regions if region.row == row]
        if windows != [view.whole]:
            pictures.append(Image.fromarray(overview.read(overview.whole)))
            for window in windows:
                frame = window.level0(view.scale / overview.scale)
                ImageDraw.Draw(pictures[-1]).rectangle(frame, outline=FRAME, width=2)
        for window in windows:
            pixels = view.read(window)
            pictures.append(
                Image.fromarray(
                    painted(pixels, view.scale, window, predicted[row], config) if config else pixels
                )
            )
    pitch = CELL + GAP
    sheet = Image.new("RGB", (COLUMNS * pitch, -(-len(pictures) // COLUMNS) * pitch), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(
            ImageOps.contain(picture, (CELL, CELL)), (index % COLUMNS * pitch, index // COLUMNS * pitch)
        )
    return sheet


def suggestion_page(
    results: Mapping[str, Any], sheets: Sequence[Image.Image], config: ModelConfig | None
) -> Page:
    cases = results["cases"]
    regions, mm2 = sum(len(case["regions"]) for case in cases), sum(case["mm2"] for case in cases)
    names = ", ".join(case["case"] for case in cases)
    headline = (
        f"Annotate {counted(regions, 'region')} ({mm2:.1f} mm²) in {counted(len(cases), 'case')}: {names}."
    )
    table = [
        {key: case[key] for key in ("case", "site", "reason")} | region
        for case in cases
        for region in case["regions"]
    ]
    shown = list(zip(cases, map(np.asarray, sheets), strict=True))
    return Page.of(
        "suggest.html", headline, {}, {"regions": table}, notes=results["notes"], cases=shown, config=config
    )
