"""Sampling a fixed number of windows from the unannotated slides, so that more slides cost little more."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fewslide.methods.auto.settings import AutoSettings
from fewslide.models.tile_encoder import TILE
from fewslide.progress import track
from fewslide.runs.run import Run
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import Raster
from fewslide.slides.tissue import find_tissue
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.windows import value_shares

MIN_WINDOWS = 2
"""The fewest windows a slide, on average. Finding a slide's tissue and artefacts is not worth fewer."""

Pool = dict[Row, tuple[Window, ...]]


def in_turns(rows: Sequence[Row], seed: int) -> list[Row]:
    """Shuffle the rows so that each case comes once before any comes twice, and the sites take turns."""
    by_key = sorted(rows, key=lambda row: row.slide.key)
    of_case, of_site, turns = Counter[str](), Counter[tuple[str, int]](), {}
    for index in np.random.default_rng(seed).permutation(len(rows)):
        row = by_key[index]
        of_case[row.case] += 1
        of_site[row.site, of_case[row.case]] += 1
        turns[row] = of_case[row.case], of_site[row.site, of_case[row.case]]
    return sorted(turns, key=turns.__getitem__)


def choose_pool(run: Run, grid: tuple[int, int], by_area: bool = False) -> Pool:
    """Return the windows to label, which have the side and the overlap `grid`.

    With `by_area`, images that are smaller than a window count by their area, so more of them are taken.
    """
    settings, rows = run.settings, run.unannotated
    pixels = AutoSettings.of(settings).pool_pixels(run.plan)
    sizes = [np.multiply(row.slide.size, row.slide.mpp / settings.mpp) for row in rows if by_area]
    window = np.mean([size.clip(TILE, grid[0]).prod() for size in sizes]) if sizes else grid[0] ** 2
    each = MIN_WINDOWS * window / grid[0] ** 2
    return sample_windows(
        rows,
        lambda row: find_tissue(row.slide, settings.tissue),
        settings,
        grid,
        max(int(pixels // window), 1),
        each,
    )


def sample_windows(
    rows: Sequence[Row],
    area_of: Callable[[Row], Raster],
    settings: Settings,
    grid: tuple[int, int],
    budget: int,
    min_windows: float = MIN_WINDOWS,
) -> Pool:
    """Draw `budget` windows on the areas, evenly between slides. Large slides make up for small ones."""
    ranked = {}
    for row in track(
        in_turns(rows, settings.seed)[: math.ceil(budget / max(min_windows, 1))], "Sampling tissue"
    ):
        view, tissue = row.slide.at(settings.mpp), area_of(row)
        windows = [w for w in cover(view.size, *grid) if tissue.touches(w.level0(view.scale))]
        if windows:
            amounts = value_shares(tissue, view, windows, 1)[:, 0] * [w.width * w.height for w in windows]
            # Sorting by these keys draws without replacement, in proportion to the square of the tissue.
            keys = np.random.default_rng([settings.seed, int(row.slide.key, 16)]).exponential(
                size=len(windows)
            )
            order = np.argsort(keys / np.maximum(amounts, 1e-9) ** 2)[:budget]
            ranked[row] = [windows[index] for index in order if amounts[index]]
    turns = sorted(
        ((rank, row) for row, own in ranked.items() for rank in range(len(own))), key=lambda t: t[0]
    )
    counts = Counter(row for _, row in turns[:budget])
    return {row: tuple(sorted(ranked[row][:n], key=lambda w: (w.y, w.x))) for row, n in counts.items()}
