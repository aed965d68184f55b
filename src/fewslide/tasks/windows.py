"""Choosing windows on a labelled slide, and measuring what they hold."""

from collections.abc import Sequence

import numpy as np

from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import View


def value_shares(raster: Raster, view: View, windows: Sequence[Window], values: int) -> np.ndarray:
    """Return (N, values): the share of each window that has each value, from one coarse read."""
    left, top = np.min([window[:2] for window in windows], axis=0).tolist()
    right, bottom = np.max([(window.right, window.bottom) for window in windows], axis=0).tolist()
    right, bottom = min(right, view.size[0]), min(bottom, view.size[1])
    step = max(max(right - left, bottom - top) // 4096, 4)
    x, y = left // step, top // step
    coarse = raster.read(view.scale * step, Window(x, y, -(-right // step) - x, -(-bottom // step) - y))
    shares = np.zeros((len(windows), values))
    for index, window in enumerate(windows):
        part = coarse[
            window.y // step - y : -(-window.bottom // step) - y,
            window.x // step - x : -(-window.right // step) - x,
        ]
        inside = window.intersection(view.whole)
        on_slide = inside.width * inside.height / (window.width * window.height)
        shares[index] = np.bincount(part.ravel(), minlength=UNLABELLED)[:values] / part.size * on_slide
    return shares


def centred(box: Sequence[float], side: int, view: View) -> Window:
    """Return a square round a box of the view, moved inwards as far as the slide allows."""
    corner, slack = np.add(box[:2], box[2:]) / 2 - side / 2, np.array(view.size) - side
    x, y = np.clip(corner, np.minimum(slack, 0) // 2, np.where(slack < 0, slack // 2, slack)).round().tolist()
    return Window(int(x), int(y), side, side)


def windows_on(raster: Raster, view: View) -> list[Window]:
    return [window for window in cover(view.size, 2048) if raster.touches(window.level0(view.scale))]


def pixel_at_centres(image: np.ndarray, centres: np.ndarray) -> np.ndarray:
    x, y = np.clip(centres.astype(int), 0, np.array(image.shape[::-1]) - 1).T
    return image[y, x]
