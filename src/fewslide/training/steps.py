"""The supervised training step of a segmenter or a detector."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import swa_utils

from fewslide.inference.predictor import SCORING_CONFIDENCE
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.models.networks import MapHead, Network
from fewslide.study.settings import Training
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Tile
from fewslide.training import replicas
from fewslide.training.colour import stain_jitter
from fewslide.training.depthwise import speed_up_depthwise
from fewslide.training.muon import Muon, mixes_channels
from fewslide.training.tiles import Sampler, TileSet

MAX_CLASS_WEIGHT = 50.0
NORM_BATCHES = 32


class Styles(Protocol):
    """Trained translators between sites."""

    @property
    def key(self) -> str: ...

    @property
    def rows(self) -> Sequence[Row]:
        """The slides that taught them."""

    def targets(self, site: str) -> list[str]: ...

    def translate(self, images: Tensor, source: str, target: str) -> Tensor: ...


@dataclass(frozen=True)
class TrainingData:
    """The tiles and the options that a network is trained with."""

    sampler: Sampler
    validation: TileSet
    training: Training
    frozen_encoder: bool = False
    frozen_norm: bool = False
    """Keep the batch statistics, which the tiles of a single case would skew."""
    styles: Styles | None = None


def class_weights(totals: np.ndarray, power: float) -> np.ndarray:
    """Return inverse frequencies to the `power`, scaled so that the average label weighs 1."""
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


def ready_to_train(network: Network, training: Training, frozen_encoder: bool, device: Device) -> Network:
    """Return the network on the device, with its fastest layers, and with those frozen that do not learn."""
    network = device.place(network)
    if device.name == "cpu" and device.bf16:
        speed_up_depthwise(network)
    network.encoder.requires_grad_(not frozen_encoder)
    if not frozen_encoder:
        freeze_early_layers(network.encoder, training.frozen_stride, device)
    return network


def translated(images: Tensor, tiles: Sequence[Tile], styles: Styles) -> Tensor:
    """Give each image, in place, the look of a site. Its own is as likely as each of the others."""
    for index, tile in enumerate(tiles):
        looks = [tile.site, *styles.targets(tile.site)]
        look = looks[int(torch.randint(len(looks), ()))]
        if look != tile.site:
            images[index] = styles.translate(images[index : index + 1], tile.site, look)[0].detach()
    return images


def last_layer(network: nn.Module) -> nn.Conv2d | None:
    return next((head.out for head in network.modules() if isinstance(head, MapHead)), None)


def _optimizers(
    groups: list[dict[str, Any]], training: Training, last: nn.Conv2d | None
) -> list[torch.optim.Optimizer]:
    """Return AdamW, which without weight decay is Adam, and Muon if it is to take the inner layers."""

    def is_for_muon(weight: Tensor) -> bool:
        return (
            training.optimizer == "muon" and mixes_channels(weight) and not (last and weight is last.weight)
        )

    plain, inner = (
        [group | {"params": [p for p in group["params"] if is_for_muon(p) == muon]} for group in groups]
        for muon in (False, True)
    )
    adamw = torch.optim.AdamW(plain, weight_decay=training.weight_decay, fused=True)
    return [adamw, Muon(inner)] if training.optimizer == "muon" else [adamw]


class Supervised:
    def __init__(self, model: Model, training_data: TrainingData, device: Device) -> None:
        self.config, self.task = model.config, TASKS[model.config.task]
        self.training_data, self.device = training_data, device
        training = training_data.training
        self.network = ready_to_train(model.network, training, training_data.frozen_encoder, device)
        self.modules = nn.ModuleDict({"network": self.network})
        self.batch = training.batch or 1
        weights = class_weights(training_data.sampler.tiles.totals, training.class_weighting)
        self._class_weights = torch.tensor(weights, dtype=torch.float32, device=device.name)

        in_encoder = set(self.network.encoder.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.network.parameters() if p not in in_encoder]},
            {
                "params": [p for p in self.network.encoder.parameters() if p.requires_grad],
                "rate_share": training.encoder_rate,
            },
        ]
        self.optimizers = _optimizers(groups, training, last_layer(self.network))
        self._forward = replicas.replicated(self.network, self.batch)

    def draw(self, index: int, rng: np.random.Generator) -> list[Tile | None]:
        return self.training_data.sampler.draw(self.batch, index, rng)

    def _set_modes(self) -> None:
        self.network.train()
        if self.training_data.frozen_encoder or self.training_data.training.frozen_norm:
            self.network.encoder.eval()
        if self.training_data.frozen_norm:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

    def update(self, batch: list[Tile | None], progress: float) -> Tensor:
        self._set_modes()
        loss = self.loss(replicas.pooled(batch), progress)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    def loss(self, batch: list[Tile], progress: float) -> Tensor:
        images = self.augmented(batch)
        with self.device.autocast():
            output = self._forward(images)
        return self.task.training.loss(output, batch, self._class_weights)

    @torch.no_grad()
    def augmented(self, tiles: list[Tile]) -> Tensor:
        images = self.device.images(np.stack([tile.image for tile in tiles]))
        if styles := self.training_data.styles:
            images = translated(images, tiles, styles)
        return stain_jitter(
            images, self.training_data.training.stain_jitter, self.training_data.training.density_jitter
        )

    @torch.no_grad()
    def average_with(self, other: nn.Module, seed: int) -> None:
        """Take the mean of the two networks' weights, and measure its batch statistics anew."""
        mean = swa_utils.get_ema_multi_avg_fn(0.5)
        own = [parameter.data for parameter in self.network.parameters()]
        mean(own, [theirs.to(ours) for ours, theirs in zip(own, other.parameters(), strict=True)], 1)
        self._set_modes()
        torch.manual_seed(seed)
        count = min(NORM_BATCHES, self.training_data.training.steps or NORM_BATCHES)
        batches = (self.draw(index, np.random.default_rng([seed, index])) for index in range(count))
        images = (self.augmented(replicas.pooled(batch)) for batch in batches)
        swa_utils.update_bn(images, _LearningNorms(self.network, self._forward, self.device))

    def validate(self) -> float | None:
        score = score_tiles(
            Model(self.config, self.network), self.training_data.validation, self.device, self.batch
        )
        return replicas.pooled([score])[0]  # All must stop at the same step.


class _LearningNorms(nn.ModuleList):
    """A network as `update_bn` should see it: without the norm layers whose statistics are frozen."""

    def __init__(self, network: nn.Module, forward: Callable[[Tensor], Any], device: Device) -> None:
        super().__init__(m for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.training)
        self._calls = (forward, device)  # In a tuple, so that the network is no submodule.

    def forward(self, images: Tensor) -> None:
        forward, device = self._calls
        with device.autocast():
            forward(images)


@torch.inference_mode()
def score_tiles(
    model: Model,
    tiles: TileSet,
    device: Device,
    batch: int,
    recolour: Callable[[Tensor], Tensor] = torch.clone,
) -> float | None:
    """Return the task's mean score on tiles after `recolour`, or None if they hold nothing to score."""
    task, states = TASKS[model.config.task], []
    network = device.place(model.network).eval()
    for start in range(0, len(tiles), batch):
        cut = [tiles.tile(index) for index in range(start, min(start + batch, len(tiles)))]
        images = recolour(device.images(np.stack([tile.image for tile in cut])))
        with device.autocast():
            outputs = network.infer(images, SCORING_CONFIDENCE)
        states += [task.scores.compare_tile(*pair, model.config) for pair in zip(cut, outputs, strict=True)]
    if not states:
        return None
    score = mean_of_defined(task.scores.scores(task.scores.pool(states), model.config)[task.words.score])
    return None if math.isnan(score) else score
