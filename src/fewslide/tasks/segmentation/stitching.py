"""Class scores of overlapping windows, blended before the choice of class so that no seam shows."""

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area, Mosaic, Raster
from fewslide.slides.slide import Slide, View
from fewslide.slides.tissue import find_stained
from fewslide.tasks.confidence_map import map_grid


def best_class(scores: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 argmax of (C, H, W) scores. NumPy's own is many times slower on that axis."""
    classes, best = np.zeros(scores.shape[1:], np.uint8), scores[0]
    for index in range(1, len(scores)):
        np.maximum(classes, (scores[index] > best).view(np.uint8) * np.uint8(index), out=classes)
        if index + 1 < len(scores):
            best = np.maximum(best, scores[index])
    return classes


class CrossFader:
    """Cross-fades each window into the next. Only the strips that await a later window are held."""

    def __init__(self, view: View, side: int, overlap: int, wanted: Raster) -> None:
        self._stride, self._overlap, self._wanted = side - overlap, overlap, wanted
        self._mosaic = Mosaic(view.size, view.scale, self._stride)
        self._step, whole = map_grid(view)
        self._confidence = Mosaic((whole.width, whole.height), view.scale * self._step, 128)
        self._strips: dict[tuple[int, int], list[np.ndarray]] = {}

    def add(self, view: View, window: Window, output: np.ndarray) -> None:
        scores = output[:, : window.height, : window.width]
        more_right, more_below = window.right < view.size[0], window.bottom < view.size[1]
        stride = self._stride
        rising = (np.arange(self._overlap, dtype=np.float32) + 0.5) / max(self._overlap, 1)
        if window.x:
            scores[:, :, : self._overlap] *= rising
        if window.y:
            scores[:, : self._overlap] *= rising[:, None]
        if more_right:
            scores[:, :, stride:] *= 1 - rising
        if more_below:
            scores[:, stride:] *= 1 - rising[:, None]
        for strip in self._strips.pop((window.x, window.y), []):
            scores[:, : strip.shape[1], : strip.shape[2]] += strip

        if more_right:
            self._strips.setdefault((window.x + stride, window.y), []).append(scores[:, :, stride:].copy())
            scores = scores[:, :, :stride]
        if more_below:
            self._strips.setdefault((window.x, window.y + stride), []).append(scores[:, stride:].copy())
            scores = scores[:, :stride]
        # Strips left for windows that were skipped will never be claimed.
        self._strips = {xy: strips for xy, strips in self._strips.items() if xy[::-1] > (window.y, window.x)}

        self._finish_part(view, window, scores)

    def _finish_part(self, view: View, window: Window, scores: np.ndarray) -> None:
        """Take the blended scores of the part of a window that no later one overlaps."""
        classes = best_class(scores)
        done = Window(window.x, window.y, classes.shape[1], classes.shape[0])
        classes[self._wanted.read(view.scale, done) == UNLABELLED] = UNLABELLED
        self._mosaic.put(window.x, window.y, classes)
        self._keep_confidence(done, scores, classes)

    def _keep_confidence(self, done: Window, scores: np.ndarray, classes: np.ndarray) -> None:
        step = self._step
        rows, columns = slice(-done.y % step, None, step), slice(-done.x % step, None, step)
        sampled = scores[:, rows, columns]
        if sampled.size:
            # Beside a window that was skipped, the faded scores add up to less than 1.
            percent = np.rint(100 * sampled.max(axis=0) / sampled.sum(axis=0).clip(1e-12)).astype(np.uint8)
            percent[classes[rows, columns] == UNLABELLED] = UNLABELLED
            self._confidence.put(-(-done.x // step), -(-done.y // step), percent)

    def finish(self) -> Labels:
        return Labels(self._mosaic, confidence=self._confidence)


def tissue(slide: Slide, config: ModelConfig) -> Area:
    return find_stained(slide, config.tissue)


def stitcher(config: ModelConfig, slide: Slide, wanted: Raster) -> CrossFader:
    return CrossFader(slide.at(config.mpp), config.window, config.overlap, wanted)
