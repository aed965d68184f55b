"""Mean teacher (Tarvainen and Valpola, NeurIPS 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.optim import swa_utils

from fewslide.files import digest
from fewslide.methods.base import Method, Outcome
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.planning.estimate import Work
from fewslide.runs.run import Run
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.fields import NamedSection, Share, Weight
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample, Tile
from fewslide.training.colour import stain_jitter
from fewslide.training.steps import Supervised, TrainingData
from fewslide.training.tiles import Sampler, TileSet


class MeanTeacherSettings(NamedSection):
    KEY = "mean_teacher"

    decay: Share = 0.99
    weight: Weight = 1.0
    ramp: Annotated[float, Field(gt=0, le=1)] = 0.4


def mean_teacher(run: Run) -> Outcome:
    """Train the network to agree with a running average of itself on the unannotated slides."""
    consistency = Consistency([run.tissue(row) for row in run.unannotated], run.settings)
    model = run.fit("Mean teacher", run.annotated, variant=consistency)
    return Outcome(model, [model])


@dataclass(frozen=True)
class Consistency:
    """The variant of training that has a consistency loss on the tissue of `samples`."""

    samples: Sequence[Sample]
    settings: Settings

    @property
    def key(self) -> str:
        return digest([MeanTeacherSettings.of(self.settings).model_dump(), [s.key for s in self.samples]])

    def step(self, model: Model, training_data: TrainingData, device: Device) -> Supervised:
        config, training = model.config, training_data.training
        tiles = TileSet.of(self.samples, TASKS[config.task], config.mpp, len(config.classes), training)
        if not len(tiles):
            return Supervised(model, training_data, device)
        unlabelled = Sampler(tiles, tiles.counts[:, -1], training, self.settings.seed)
        return WithMeanTeacher(
            model, training_data, device, unlabelled, MeanTeacherSettings.of(self.settings)
        )


class WithMeanTeacher(Supervised):
    """Also pulls the network towards a running average of itself, on two views of unlabelled tiles."""

    def __init__(
        self,
        model: Model,
        training_data: TrainingData,
        device: Device,
        unlabelled: Sampler,
        settings: MeanTeacherSettings,
    ) -> None:
        super().__init__(model, training_data, device)
        self._unlabelled, self._settings = unlabelled, settings
        averaged = swa_utils.AveragedModel(self.network, multi_avg_fn=self._average, use_buffers=True)
        self._teacher = self.modules["teacher"] = averaged.eval().requires_grad_(False)

    def _average(self, means: Any, now: Any, updates: Tensor | int) -> None:
        decay = min(1 - 1 / (int(updates) + 1), self._settings.decay)  # An unweighted mean at first.
        swa_utils.get_ema_multi_avg_fn(decay)(means, now, updates)

    def draw(self, index: int, rng: np.random.Generator) -> list[Tile | None]:
        return super().draw(index, rng) + self._unlabelled.draw(max(self.batch // 2, 1), index, rng)

    def loss(self, batch: list[Tile], progress: float) -> Tensor:
        labelled, unlabelled = batch[: self.batch], batch[self.batch :]
        original = self.device.images(np.stack([tile.image for tile in unlabelled]))
        jitter = max(self.training_data.training.stain_jitter, 0.1)
        images = torch.cat([self.augmented(labelled), stain_jitter(original, jitter)])
        mirrored = stain_jitter(original, jitter / 3).flip(3)
        with self.device.autocast():
            output = self._forward(images).float()
            target = self._teacher(mirrored).float().softmax(1).flip(3)
        tissue = self.device.tensor(np.stack([tile.area != UNLABELLED for tile in unlabelled]))
        disagreement = (output[self.batch :].softmax(1) - target).square().sum(1)
        consistency = (disagreement * tissue).sum() / tissue.sum().clamp(min=1)
        ramp = math.exp(-5 * (1 - min(progress / self._settings.ramp, 1)) ** 2)
        supervised = self.task.training.loss(output[: self.batch], labelled, self._class_weights)
        return supervised + self._settings.weight * ramp * consistency

    def update(self, batch: list[Tile | None], progress: float) -> Tensor:
        loss = super().update(batch, progress)
        self._teacher.update_parameters(self.network)
        return loss


MEAN_TEACHER = Method(
    mean_teacher,
    ["segment"],
    lambda *_: Work(trainings=2),
    [MeanTeacherSettings],
    without_unannotated="supervised",
)
