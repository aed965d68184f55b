"""The stage that trains one network."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file

from fewslide.errors import InputError
from fewslide.files import read_json, write_json
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.bundle import SIDE_MULTIPLE, WEIGHTS, Model, ModelConfig, read_config
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.runs.earlier import EarlierModel
from fewslide.stages.cache import Stage
from fewslide.study.settings import Settings, Training
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample, Tile
from fewslide.training import replicas
from fewslide.training.last_layer import refit_last_layer
from fewslide.training.loop import History, Schedule, cosine, stepped, train
from fewslide.training.steps import Styles, Supervised, TrainingData
from fewslide.training.tiles import Sampler, TileSet

HISTORY = "history.json"
CHECKS, STEPS_PER_CHECK = 8, 32
"""The most checks for a learning curve, and the steps that earn one. Each costs about three steps."""
VALIDATION_TILES = 64
"""Tiles scored for a learning curve. Where validation chooses the checkpoint, eight times as many."""
REFIT_SIDE, REFIT_PIXELS = 448, 6_000_000


@dataclass(frozen=True)
class TrainedModel:
    """A trained model in a stage's folder."""

    stage: Stage
    name: str = ""
    rows: frozenset[Row] = frozenset()
    """The slides that it was trained or validated on."""

    @property
    def key(self) -> str:
        return self.stage.key

    def load(self) -> Model:
        return load_model(self.stage.folder)

    def config(self) -> ModelConfig:
        return read_config(self.stage.folder)

    def history(self) -> dict[str, Any]:
        return read_json(self.stage.folder / HISTORY)


class Variant(Protocol):
    """A method's own kind of training step."""

    @property
    def key(self) -> str: ...

    @property
    def samples(self) -> Sequence[Sample]:
        """The further slides that it learns from."""

    def step(self, model: Model, training_data: TrainingData, device: Device) -> Supervised: ...


@dataclass(frozen=True)
class Job:
    """All that one training depends on, beside the study's settings."""

    config: ModelConfig
    training: Training
    samples: Sequence[Sample]
    validation: Sequence[Sample] = ()
    held_out_share: float = 0
    """Validate on this share of the samples' own tiles instead."""
    start: TrainedModel | None = None
    earlier: EarlierModel | None = None
    """The saved model that takes the place of pretrained weights, where there is no `start`."""
    averaged: bool = False
    """Whether to average the final weights with those of `start`, which reduces their noise."""
    refitted: bool = False
    """Whether to solve a segmenter's last layer anew at the end."""
    pseudo_share: float = 0.5
    """The share of pseudo-labelled tiles in a batch, if any sample is pseudo-labelled."""
    frozen_norm: bool = False
    variant: Variant | None = None
    styles: Styles | None = None

    @property
    def rows(self) -> frozenset[Row]:
        samples = [*self.samples, *self.validation, *(self.variant.samples if self.variant else ())]
        return frozenset([*(sample.row for sample in samples), *(self.styles.rows if self.styles else ())])

    def inputs(self, settings: Settings, encoder: Encoder) -> dict[str, Any]:
        sections = {"seed", "network", *(section.KEY for section in TASKS[settings.task].settings.SECTIONS)}
        return settings.model_dump(include=sections) | {
            "config": self.config.model_dump(mode="json"),
            "encoder": encoder.identity,
            "training": self.training.model_dump(),
            "samples": [[sample.key for sample in group] for group in (self.samples, self.validation)],
            "pseudo_share": self.pseudo_share,
            "held_out_share": self.held_out_share,
            "start": self.start.key if self.start else self.earlier and self.earlier.name,
            "averaged": self.averaged,
            "refitted": self.refitted,
            "frozen_norm": self.frozen_norm,
            "variant": self.variant and self.variant.key,
            "styles": self.styles and [self.styles.key, [sample.row.site for sample in self.samples]],
        }


def fit(job: Job, settings: Settings, encoder: Encoder, device: Device, name: str, folder: Path) -> Model:
    """Train, write the history into `folder`, and return the model."""
    task, training, config, seed = TASKS[job.config.task], job.training, job.config, settings.seed
    tiles, validation = (
        TileSet.of(samples, task, config.mpp, len(config.classes), training)
        for samples in (job.samples, job.validation)
    )
    if not tiles.totals.any():
        raise InputError(f"{name}: the labels are too small to see at {config.mpp:g} µm/px. Lower mpp.")
    if job.held_out_share and len(tiles) > 1:
        validation, tiles = tiles.split(min(math.ceil(job.held_out_share * len(tiles)), len(tiles) - 1), seed)
    validation, _ = validation.split(VALIDATION_TILES * (8 if training.chooses_checkpoint else 1), seed)
    sampler = Sampler.weighted(tiles, task, training, job.pseudo_share, seed)

    torch.manual_seed(seed)
    model = _starting_model(job, encoder)
    training_data = TrainingData(
        sampler, validation, training, settings.network.frozen, job.frozen_norm, job.styles
    )
    if settings.network.is_yolo:
        from fewslide.tasks.detection.yolo import YoloDetector
        from fewslide.training.yolo import fit_yolo

        assert isinstance(model.network, YoloDetector)
        fresh = not (job.start or job.earlier)
        history = fit_yolo(model.network, training_data, fresh, settings, device, name, folder)
    else:
        step = (job.variant.step if job.variant else Supervised)(model, training_data, device)
        history = train(step, _schedule(training, len(sampler.epoch)), seed, folder, name)
        if job.averaged and job.start:
            step.average_with(job.start.load().network, seed)
        if job.refitted:
            annotated, pseudo = (_large_tiles(job, is_pseudo) for is_pseudo in (False, True))
            refit_last_layer(model.network, annotated, pseudo, job.pseudo_share, device)
    if replicas.is_first():
        save_history(history, folder)
    return model


def _large_tiles(job: Job, pseudo: bool) -> list[Tile]:
    """Return a random sample of the annotated or pseudo-labelled area, in tiles that fit most slides."""
    config, samples = job.config, [sample for sample in job.samples if sample.pseudo == pseudo]
    sides = [min(sample.row.slide.at(config.mpp).size) for sample in samples] or [0]
    side = int(np.clip(np.median(sides) // SIDE_MULTIPLE * SIDE_MULTIPLE, 2 * SIDE_MULTIPLE, REFIT_SIDE))
    tiles = TileSet.of(samples, TASKS[config.task], config.mpp, len(config.classes), Training(tile=side))
    tiles, _ = tiles.split(REFIT_PIXELS // side**2, 0)
    return [tiles.tile(index) for index in range(len(tiles))]


def save_history(history: History, folder: Path) -> None:
    write_json(folder / HISTORY, asdict(history))


def _starting_model(job: Job, encoder: Encoder) -> Model:
    model = blank_model(job.config)
    if job.start:
        own = model.network.state_dict()
        inherited = load_file(job.start.stage.folder / WEIGHTS)
        # A network with other classes, such as the tumour finder, gets a new last layer.
        model.network.load_state_dict(
            {k: v if v.shape == own[k].shape else own[k] for k, v in inherited.items()}
        )
    elif job.earlier:
        job.earlier.load_into(model.network, job.config)
    elif encoder.weights:
        encoder.load_into(model.network.encoder)
    return model


def _schedule(training: Training, tiles: int) -> Schedule:
    """Return the schedule. Where steps are set or capped, an epoch is steps / `training.epochs`."""
    assert training.batch
    steps = training.steps or training.epochs * math.ceil(tiles / training.batch)
    steps = min(steps, training.max_steps or steps)
    epoch = math.ceil(steps / training.epochs)
    if training.schedule == "cosine":
        rate = cosine(training.learning_rate, steps)
    else:
        rate = stepped(training.learning_rate, training.lr_step_epochs * epoch)
    checks = min(CHECKS, math.ceil(steps / STEPS_PER_CHECK))
    check_every = epoch if training.chooses_checkpoint else math.ceil(steps / checks)
    return Schedule(steps, check_every, rate, training.chooses_checkpoint, training.patience)
