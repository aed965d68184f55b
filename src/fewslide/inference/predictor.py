"""One tiled predictor for every task. Memory holds a few windows, however large the slide."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fewslide.annotations.labels import Labels
from fewslide.inference.ahead import ahead
from fewslide.metrics.boxes import first_choices
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.models.networks import SIDE_MULTIPLE
from fewslide.progress import track
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import Raster
from fewslide.slides.slide import Slide, View
from fewslide.tasks import TASKS

SCORING_CONFIDENCE = 0.001
"""AP needs the boxes below the operating threshold too."""


class Predictor:
    def __init__(self, model: Model, device: Device) -> None:
        self.card, self.task = model.card, TASKS[model.card.task]
        self._network, self._device = device.place(model.network).eval(), device

    @torch.inference_mode()
    def predict(
        self,
        slide: Slide,
        wanted: Raster,
        confidence: float | None = None,
        max_windows: int = 0,
        only: Sequence[Window] | None = None,
    ) -> Labels:
        """Labels for the `wanted` part of a slide or, with `max_windows`, for a sample of that part.

        `only` are windows of the model's grid, in reading order, to which the work is confined.
        """
        card, device = self.card, self._device
        stitcher = self.task.stitcher(card, slide, wanted)
        for scale in card.scales:
            view = slide.at(card.mpp * scale)
            windows = only or cover(view.size, card.window, card.overlap)
            windows = [window for window in windows if wanted.touches(window.level0(view.scale))]
            if 0 < max_windows < len(windows):
                chosen = np.random.default_rng(int(slide.key, 16)).choice(
                    len(windows), max_windows, replace=False
                )
                windows = [windows[index] for index in sorted(chosen)]
            images = ahead(partial(_padded, view), windows, device)
            for window, image in zip(track(windows, slide.path.name, quiet=True), images, strict=True):
                with device.autocast():
                    outputs = self._network.infer(
                        device.images(image[None]), card.confidence if confidence is None else confidence
                    )
                stitcher.add(view, window, outputs[0])
        found = stitcher.finish()
        # A model's own threshold may be so low that runner-up classes pass it.
        return replace(found, boxes=first_choices(found.boxes)) if confidence is None else found


def _padded(view: View, window: Window) -> np.ndarray:
    width, height = (-(-side // SIDE_MULTIPLE) * SIDE_MULTIPLE for side in (window.width, window.height))
    return view.read(Window(window.x, window.y, width, height))
