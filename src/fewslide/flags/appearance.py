"""How sharp and how stained a slide is, measured on a few tiles of its tissue."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from fewslide.models.bundle import ModelConfig
from fewslide.progress import track
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.slide import View
from fewslide.study.table import Row
from fewslide.tasks import TASKS

TILES, TILE_SIDE, SMALLEST_SIDE = 24, 112, 32
BLANK = 1.5
"""A tile whose grey levels have a lower standard deviation is bare glass."""
REFERENCE_SLIDES = 100
_LONGEST_STEP = 4
_DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / 256)


class Appearance(NamedTuple):
    sharpness: float
    """The log ratio of detail at 1 px to detail at 4 px, in the worst direction, in the worst quarter."""
    grain: float
    """The log ratio of detail at 1 px to detail at 2 px. Noise raises it."""
    direction: float
    """How much the log detail at 2 px depends on the direction, alike in most tiles. Motion raises it."""
    stripes: float
    """The log share of the contrast between rows, or between columns, that runs right across a tile."""
    depth: float
    """The log optical density of the darkest hundredth of the pixels."""
    background: float
    """The optical density of the brightest fiftieth."""
    magenta: float
    """How much more green than red and blue the darker half of the pixels absorbs, over its density."""
    blueness: float
    """How much more red than blue it absorbs, over its density."""
    other_hues: float
    """The share of it that absorbs red or blue more than green, as brown, yellow, green and cyan do."""
    dark_magenta: float
    """How much more magenta the darkest twentieth of the pixels is than the middling ones."""
    dark_blueness: float
    """The correlation of density with blueness in the darker half. In H&E, the darker pixels are bluer."""
    hue_correlation: float
    """The correlation of magenta with blueness there. Its sign tells how the hues of two stains differ."""


def appearance_of(view: View, tissue: Area) -> Appearance | None:
    """Measure a sample of the tissue. Return None if there is too little to measure."""
    tiles = [view.read(window) for window in _sample(view, tissue)]
    greys = [cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY) for tile in tiles]
    shown = [index for index, grey in enumerate(greys) if cv2.meanStdDev(grey)[1].item() >= BLANK]
    if not shown:
        return None
    fine, medium, coarse = np.log(np.stack([_detail(greys[index]) for index in shown], axis=1) + 0.05)
    densities = _DENSITY[np.stack([tiles[index][::4, ::4] for index in shown]).reshape(-1, 3).T]
    across, down, falling, rising = np.median(medium - medium.mean(axis=1, keepdims=True), axis=0)
    return Appearance(
        sharpness=float(np.quantile((fine - coarse).min(axis=1), 0.25)),
        grain=float(np.median((fine - medium).mean(axis=1))),
        direction=float(np.hypot(across - down, falling - rising)),
        stripes=float(np.median([_stripes(greys[index]) for index in shown], axis=0).max()),
        **_colour_measures(densities),
    )


def _colour_measures(densities: np.ndarray) -> dict[str, float]:
    """Measure the depth and the hues of (3, pixels) optical densities."""
    red, green, blue = densities
    density, magenta, blueness = (red + green + blue) / 3, green - (red + blue) / 2, red - blue
    brightest, pale, median, dark, darker, darkest = np.quantile(density, [0.02, 0.25, 0.5, 0.9, 0.95, 0.99])
    is_dark, is_middling = density >= median, (density >= pale) & (density <= dark)

    def pooled(hue: np.ndarray, is_chosen: np.ndarray) -> float:
        return float(hue[is_chosen].sum() / (density[is_chosen].sum() + 1e-3))

    own_magenta, own_blueness = (hue[is_dark] / (density[is_dark] + 0.02) for hue in (magenta, blueness))
    return {
        "depth": float(np.log(darkest + 1e-3)),
        "background": float(brightest),
        "magenta": pooled(magenta, is_dark),
        "blueness": pooled(blueness, is_dark),
        "other_hues": float(np.mean((green < np.maximum(red, blue))[is_dark])),
        "dark_magenta": pooled(magenta, density >= darker) - pooled(magenta, is_middling),
        "dark_blueness": _correlation(density[is_dark], own_blueness),
        "hue_correlation": _correlation(own_magenta, own_blueness),
    }


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation, or 0 if either is constant, as the hues of a grey picture are."""
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-3))


def _sample(view: View, tissue: Area) -> list[Window]:
    """Choose at random, but always alike, among the tiles that are fullest of tissue."""
    side = min(TILE_SIDE, *view.size)
    if side < SMALLEST_SIDE:
        return []
    columns, rows = (extent // side for extent in view.size)
    points = tissue.read(view.scale * side / 4, Window(0, 0, 4 * columns, 4 * rows)) != UNLABELLED
    filled = points.reshape(rows, 4, columns, 4).sum(axis=(1, 3))
    places = np.argwhere(filled >= max(0.75 * filled.max(), 1))
    chosen = np.sort(np.random.default_rng(0).permutation(len(places))[:TILES])
    return [Window(column * side, row * side, side, side) for row, column in places[chosen].tolist()]


def _detail(grey: np.ndarray) -> np.ndarray:
    """Return (3, 4): the root mean square second difference at steps of 1, 2 and 4 px, in four directions."""
    values, side = grey.astype(np.float32), len(grey) - 2 * _LONGEST_STEP

    def shifted(x: int, y: int) -> np.ndarray:
        return values[_LONGEST_STEP + y :, _LONGEST_STEP + x :][:side, :side]

    doubled = 2 * shifted(0, 0)
    return np.array(
        [
            [
                cv2.norm(shifted(x, y) + shifted(-x, -y), doubled) / side
                for x, y in ((step, 0), (0, step), (step, step), (step, -step))
            ]
            for step in (1, 2, _LONGEST_STEP)
        ]
    )


def _stripes(grey: np.ndarray) -> np.ndarray:
    """Return `stripes` for the rows and for the columns, as if the tile were of the full size."""
    values = grey.astype(np.float32)
    shares = [
        (_root_mean_square(steps.mean(axis=axis)) + 0.01) / (_root_mean_square(steps) + 0.1)
        for axis, steps in ((1, values[2:] - values[:-2]), (0, values[:, 2:] - values[:, :-2]))
    ]
    return np.log(shares) + np.log(len(grey) / TILE_SIDE) / 2


def _root_mean_square(values: np.ndarray) -> float:
    return cv2.norm(values) / values.size**0.5


def usual_ranges(rows: Collection[Row], config: ModelConfig) -> dict[str, tuple[float, float]]:
    """Return the 10th and 90th percentile of each measure, over slides of as many cases as possible."""
    turns, counts = {}, Counter[str]()
    for row in sorted(rows, key=lambda row: row.slide.key):
        turns[row.slide] = counts[row.case]
        counts[row.case] += 1
    measured = []
    slides = sorted(turns, key=turns.__getitem__)[:REFERENCE_SLIDES]
    for slide in track(slides, "Measuring focus and stain", quiet=True):
        with suppress(DamagedSlideError):  # Damage that training never met should not cost the model.
            tissue = TASKS[config.task].stitching.tissue(slide, config)
            if appearance := appearance_of(slide.at(config.mpp), tissue):
                measured.append(appearance)
    if not measured:
        return {}
    low, high = np.quantile(measured, [0.1, 0.9], axis=0).round(3).tolist()
    return dict(zip(Appearance._fields, zip(low, high, strict=True), strict=True))
