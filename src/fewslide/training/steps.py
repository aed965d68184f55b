"""Steps that teach a segmenter or a detector."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fewslide.inference.predictor import SCORING_CONFIDENCE
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.settings import MeanTeacher, Training
from fewslide.tasks import TASKS
from fewslide.tasks.base import Tile
from fewslide.training import replicas
from fewslide.training.colour import stain_jitter
from fewslide.training.depthwise import speed_up_depthwise
from fewslide.training.tiles import Sampler, TileSet

MAX_CLASS_WEIGHT = 50.0
NORM_BATCHES = 32


class Styles(Protocol):
    """Trained translators between sites."""

    @property
    def key(self) -> str: ...

    def targets(self, site: str) -> list[str]: ...

    def translate(self, images: Tensor, source: str, target: str) -> Tensor: ...


@dataclass(frozen=True)
class Lesson:
    """What a network is taught with."""

    sampler: Sampler
    validation: TileSet
    training: Training
    frozen_encoder: bool = False
    frozen_norm: bool = False
    """Keep the batch statistics, which the tiles of a single case would skew."""
    styles: Styles | None = None


def class_weights(totals: np.ndarray, power: float) -> np.ndarray:
    """Inverse frequency to the `power`, scaled so that the average label weighs 1."""
    weights = np.minimum((totals.max() / np.maximum(totals, 1e-9)) ** power, MAX_CLASS_WEIGHT)
    return weights * totals.sum() / (weights @ totals)


def freeze_early_layers(encoder: Any, stride: int, device: Device) -> None:
    """Freeze what the maps of `stride` or finer depend on. These layers cost most and change least."""
    early = [index for index, reduction in enumerate(encoder.feature_info.reduction()) if reduction <= stride]
    if early:
        parameters = list(encoder.parameters())
        maps = encoder.eval()(torch.zeros(1, 3, 64, 64, device=device.name))[early[-1]]
        gradients = torch.autograd.grad(maps.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)


class Supervised:
    def __init__(self, model: Model, lesson: Lesson, device: Device) -> None:
        self.card, self.task, self.lesson, self.device = model.card, TASKS[model.card.task], lesson, device
        self.network = device.place(model.network)
        if device.name == "cpu" and device.bf16:
            speed_up_depthwise(self.network)
        self.modules = nn.ModuleDict({"network": self.network})
        training = lesson.training
        self.batch = training.batch or 1
        weights = class_weights(lesson.sampler.tiles.totals, training.class_weighting)
        self._class_weights = torch.tensor(weights, dtype=torch.float32, device=device.name)

        self.network.encoder.requires_grad_(not lesson.frozen_encoder)
        if not lesson.frozen_encoder:
            freeze_early_layers(self.network.encoder, training.frozen_stride, device)
        in_encoder = set(self.network.encoder.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.network.parameters() if p not in in_encoder]},
            {
                "params": [p for p in self.network.encoder.parameters() if p.requires_grad],
                "rate_share": training.encoder_rate,
            },
        ]
        # With no weight decay this is Adam.
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, weight_decay=training.weight_decay, fused=True)
        ]
        self._forward = replicas.replicated(self.network, self.batch)

    def draw(self, index: int, rng: np.random.Generator) -> list[Tile | None]:
        return self.lesson.sampler.draw(self.batch, index, rng)

    def _set_modes(self) -> None:
        self.network.train()
        if self.lesson.frozen_encoder or self.lesson.training.frozen_norm:
            self.network.encoder.eval()
        if self.lesson.frozen_norm:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

    def update(self, batch: list[Tile | None], progress: float) -> Tensor:
        self._set_modes()
        loss = self.loss(replicas.pooled(batch), progress)
        loss.backward()
        self.optimizers[0].step()
        self.optimizers[0].zero_grad()
        return loss

    def loss(self, batch: list[Tile], progress: float) -> Tensor:
        images = self.augmented(batch)
        with self.device.autocast():
            output = self._forward(images)
        return self.task.loss(output, batch, self._class_weights)

    @torch.no_grad()
    def augmented(self, tiles: list[Tile]) -> Tensor:
        images = self.device.images(np.stack([tile.image for tile in tiles]))
        if styles := self.lesson.styles:
            for index, tile in enumerate(tiles):  # The original and each translated copy are equally likely.
                looks = [tile.site, *styles.targets(tile.site)]
                look = looks[int(torch.randint(len(looks), ()))]
                if look != tile.site:
                    images[index] = styles.translate(images[index : index + 1], tile.site, look)[0]
        return stain_jitter(images, self.lesson.training.stain_jitter, self.lesson.training.density_jitter)

    @torch.no_grad()
    def average_with(self, other: nn.Module, seed: int) -> None:
        """Take the mean of the two networks' weights, and measure its batch statistics anew."""
        for own, theirs in zip(self.network.parameters(), other.parameters(), strict=True):
            own.lerp_(theirs.to(own), 0.5)
        self._set_modes()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d) and module.training:
                module.reset_running_stats()
                module.momentum = None
        torch.manual_seed(seed)
        for index in range(min(NORM_BATCHES, self.lesson.training.steps or NORM_BATCHES)):
            images = self.augmented(replicas.pooled(self.draw(index, np.random.default_rng([seed, index]))))
            with self.device.autocast():
                self._forward(images)

    def validate(self) -> float | None:
        score = score_tiles(Model(self.card, self.network), self.lesson.validation, self.device, self.batch)
        return replicas.pooled([score])[0]  # All must stop at the same step.


@torch.inference_mode()
def score_tiles(
    model: Model, tiles: TileSet, device: Device, batch: int, look: Callable[[Tensor], Tensor] = torch.clone
) -> float | None:
    """The task's mean score on tiles, whose colours `look` may change. None if they hold nothing to score."""
    task, tallies = TASKS[model.card.task], []
    network = device.place(model.network).eval()
    for start in range(0, len(tiles), batch):
        cut = [tiles.tile(index) for index in range(start, min(start + batch, len(tiles)))]
        images = look(device.images(np.stack([tile.image for tile in cut])))
        with device.autocast():
            outputs = network.infer(images, SCORING_CONFIDENCE)
        tallies += [task.tally_tile(*pair, model.card) for pair in zip(cut, outputs, strict=True)]
    if not tallies:
        return None
    score = mean_of_defined(task.scores(task.pool(tallies), model.card)[task.score])
    return None if math.isnan(score) else score


class WithMeanTeacher(Supervised):
    """Also pulls the network towards a running average of itself, on two views of unlabelled tiles."""

    def __init__(
        self, model: Model, lesson: Lesson, device: Device, unlabelled: Sampler, settings: MeanTeacher
    ) -> None:
        super().__init__(model, lesson, device)
        self._unlabelled, self._settings = unlabelled, settings
        self._teacher = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.modules["teacher"] = self._teacher
        self.modules.register_buffer("updates", torch.zeros(()))

    def draw(self, index: int, rng: np.random.Generator) -> list[Tile | None]:
        return super().draw(index, rng) + self._unlabelled.draw(max(self.batch // 2, 1), index, rng)

    def loss(self, batch: list[Tile], progress: float) -> Tensor:
        labelled, unlabelled = batch[: self.batch], batch[self.batch :]
        plain = self.device.images(np.stack([tile.image for tile in unlabelled]))
        jitter = max(self.lesson.training.stain_jitter, 0.1)
        images = torch.cat([self.augmented(labelled), stain_jitter(plain, jitter)])
        mirrored = stain_jitter(plain, jitter / 3).flip(3)
        with self.device.autocast():
            output = self._forward(images).float()
            target = self._teacher(mirrored).float().softmax(1).flip(3)
        tissue = torch.from_numpy(np.stack([tile.area != UNLABELLED for tile in unlabelled])).to(
            output.device
        )
        disagreement = (output[self.batch :].softmax(1) - target).square().sum(1)
        consistency = (disagreement * tissue).sum() / tissue.sum().clamp(min=1)
        ramp = math.exp(-5 * (1 - min(progress / self._settings.ramp, 1)) ** 2)
        supervised = self.task.loss(output[: self.batch], labelled, self._class_weights)
        return supervised + self._settings.weight * ramp * consistency

    def update(self, batch: list[Tile | None], progress: float) -> Tensor:
        loss = super().update(batch, progress)
        updates = self.modules.get_buffer("updates").add_(1)
        decay = min(1 - 1 / float(updates), self._settings.decay)  # A plain mean while it is young.
        for mean, now in zip(
            self._teacher.state_dict().values(), self.network.state_dict().values(), strict=True
        ):
            if mean.is_floating_point():
                mean.lerp_(now, 1 - decay)
        return loss
