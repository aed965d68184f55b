"""One tiled predictor for every task. Memory holds a few windows, however large the slide."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import chain, groupby
from pathlib import Path
from typing import Protocol

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.inference.graph import GraphModel, GraphRunner, Infer, runs_as_graph
from fewslide.models.bundle import SIDE_MULTIPLE, Model, model_folder, read_config
from fewslide.models.device import Device, is_cpu
from fewslide.models.openvino import has_bf16
from fewslide.progress import track
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import Raster
from fewslide.slides.slide import Slide, View
from fewslide.tasks import TASKS
from fewslide.tasks.base import Stitcher
from fewslide.threads import prefetch

SCORING_CONFIDENCE = 0.001
"""The threshold for scoring. AP needs the boxes below the operating threshold too."""


class Runner(Protocol):
    def running(
        self, batches: Sequence[Sequence[Window]], confidence: float
    ) -> AbstractContextManager[tuple[Infer, int]]:
        """Provide a function that runs the network on these batches, and how many threads should call it."""


class Predictor:
    def __init__(self, model: Model | GraphModel, device: Device) -> None:
        self.config, self.task, self._device = model.config, TASKS[model.config.task], device
        self._runner: Runner
        if isinstance(model, GraphModel):
            self._runner = GraphRunner(model, device)
        else:
            from fewslide.inference.network_runner import NetworkRunner  # It imports PyTorch.

            self._runner = NetworkRunner(model, device)

    @classmethod
    def open(cls, folder: Path, device: str) -> Predictor:
        """Open a saved model, or the run that holds it. On a CPU, it runs as its graph if it has one."""
        folder = model_folder(folder)
        if runs_as_graph(read_config(folder)) and is_cpu(device) and (graph := GraphModel.open(folder)):
            return cls(graph, Device.cpu(has_bf16()))
        from fewslide.inference.loading import load_model  # It imports PyTorch.

        return cls(load_model(folder), Device.choose(device))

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
        device = self._device
        batches = list(_batches(list(map(padded, windows)), device.windows_at_once(self.config.window)))
        with self._runner.running(batches, confidence) as (infer, threads):
            images = prefetch(lambda batch: np.stack([view.read(w) for w in batch]), batches, device.readers)
            with closing(prefetch(infer, images, threads)) as outputs:
                yield from chain.from_iterable(outputs)


def padded(window: Window) -> Window:
    """Return the window with sides that the networks take."""
    width, height = (-(-side // SIDE_MULTIPLE) * SIDE_MULTIPLE for side in (window.width, window.height))
    return Window(window.x, window.y, width, height)


def _batches(windows: list[Window], most: int) -> Iterator[list[Window]]:
    """Yield batches of consecutive windows of one size."""
    for _, group in groupby(windows, key=lambda window: window[2:]):
        alike = list(group)
        yield from (alike[start : start + most] for start in range(0, len(alike), most))
