"""One tiled predictor for every task. Memory holds a few windows, however large the slide."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby

import numpy as np
import torch

from fewslide.annotations.labels import Labels
from fewslide.inference.compiled import Compiler
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.models.networks import SIDE_MULTIPLE
from fewslide.progress import track
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import Raster
from fewslide.slides.slide import Slide, View
from fewslide.tasks import TASKS
from fewslide.tasks.base import Stitcher
from fewslide.threads import prefetch

SCORING_CONFIDENCE = 0.001
"""The threshold for scoring. AP needs the boxes below the operating threshold too."""


class Predictor:
    def __init__(self, model: Model, device: Device) -> None:
        self.config, self.task = model.config, TASKS[model.config.task]
        self._network, self._device = device.place(model.network).eval(), device
        self._compiler = Compiler(self._network, self.config.window, device)

    @torch.inference_mode()
    def predict(
        self,
        slide: Slide,
        wanted: Raster,
        confidence: float | None = None,
        max_windows: int = 0,
        only: Sequence[Window] | None = None,
        stitcher: Stitcher | None = None,
    ) -> Labels:
        """Predict the `wanted` part of a slide or, with `max_windows`, a sample of that part.

        `only` are windows of the model's grid, in reading order, to which the work is confined.
        `stitcher` takes the place of the task's usual one.
        """
        config = self.config
        stitcher = stitcher or self.task.stitching.stitcher(config, slide, wanted)
        for scale in config.scales:
            view = slide.at(config.mpp * scale)
            windows = only or cover(view.size, config.window, config.overlap)
            windows = [window for window in windows if wanted.touches(window.level0(view.scale))]
            if 0 < max_windows < len(windows):
                chosen = np.random.default_rng(int(slide.key, 16)).choice(
                    len(windows), max_windows, replace=False
                )
                windows = [windows[index] for index in sorted(chosen)]
            least = config.confidence if confidence is None else confidence
            with closing(self._outputs(view, windows, least)) as outputs:
                for window, output in zip(track(windows, slide.path.name, quiet=True), outputs, strict=True):
                    stitcher.add(view, window, output)
        found = stitcher.finish()
        # A model's own threshold may be so low that runner-up classes pass it.
        return self.task.labels.without_runners_up(found) if confidence is None else found

    def _outputs(self, view: View, windows: list[Window], confidence: float) -> Generator[np.ndarray]:
        """Yield the network's output for each window, while threads read and run the next ones."""
        device, side = self._device, self.config.window
        whole = list(map(padded, windows))
        batches = list(_batches(whole, device.windows_at_once(side)))
        with (
            self._compiler.serving(sum(window[2:] == (side, side) for window in whole)),
            device.in_streams(len(batches)) as streams,
        ):
            images = prefetch(lambda batch: np.stack([view.read(w) for w in batch]), batches, device.readers)
            with closing(prefetch(partial(self._infer, confidence), images, streams)) as outputs:
                yield from chain.from_iterable(outputs)

    @torch.inference_mode()
    def _infer(self, confidence: float, pixels: np.ndarray) -> list[np.ndarray]:
        with self._device.autocast():
            outputs = self._network.infer(self._device.images(pixels), confidence)
        return [output.float().contiguous().numpy(force=True) for output in outputs]


def padded(window: Window) -> Window:
    """Return the window with sides that the networks take."""
    width, height = (-(-side // SIDE_MULTIPLE) * SIDE_MULTIPLE for side in (window.width, window.height))
    return Window(window.x, window.y, width, height)


def _batches(windows: list[Window], most: int) -> Iterator[list[Window]]:
    """Yield batches of consecutive windows of one size."""
    for _, group in groupby(windows, key=lambda window: window[2:]):
        alike = list(group)
        yield from (alike[start : start + most] for start in range(0, len(alike), most))
