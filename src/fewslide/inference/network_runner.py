"""Running a PyTorch network on a slide's windows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from fewslide.inference.compiled import Compiler
from fewslide.inference.graph import Infer, whole_windows
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.slides.grid import Window


class NetworkRunner:
    def __init__(self, model: Model, device: Device) -> None:
        self._network, self._device = device.place(model.network).eval(), device
        self._side = model.config.window
        self._compiler = Compiler(self._network, self._side, device)

    @contextmanager
    def running(self, batches: Sequence[Sequence[Window]], confidence: float) -> Iterator[tuple[Infer, int]]:
        whole = whole_windows(batches, self._side)
        with self._compiler.serving(whole), self._device.in_streams(len(batches)) as threads:
            yield partial(self._infer, confidence), threads

    @torch.inference_mode()
    def _infer(self, confidence: float, pixels: np.ndarray) -> list[np.ndarray]:
        with self._device.autocast():
            outputs = self._network.infer(self._device.images(pixels), confidence)
        return [output.float().contiguous().numpy(force=True) for output in outputs]
