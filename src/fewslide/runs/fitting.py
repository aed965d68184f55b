"""The stage that trains one network."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from fewslide.errors import InputError
from fewslide.files import read_json, write_json
from fewslide.models.bundle import WEIGHTS, Card, Model, read_card
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.runs.stages import Stage
from fewslide.study.settings import Settings, Training
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample
from fewslide.training import replicas
from fewslide.training.loop import History, Schedule, cosine, stepped, train
from fewslide.training.steps import Lesson, Styles, Supervised, WithMeanTeacher
from fewslide.training.tiles import Sampler, TileSet

HISTORY = "history.json"
CHECKS = 8
VALIDATION_TILES = 64
"""Enough for a learning curve. Where validation chooses the checkpoint, it gets eight times as many."""


@dataclass(frozen=True)
class Fitted:
    """A trained model in a stage's folder."""

    stage: Stage

    @property
    def key(self) -> str:
        return self.stage.key

    def load(self) -> Model:
        return Model.load(self.stage.folder)

    def card(self) -> Card:
        return read_card(self.stage.folder)

    def history(self) -> dict[str, Any]:
        return read_json(self.stage.folder / HISTORY)


@dataclass(frozen=True)
class Job:
    """All that one training depends on, beside the study's settings."""

    card: Card
    training: Training
    samples: Sequence[Sample]
    validation: Sequence[Sample] = ()
    held_out_share: float = 0
    """Validate on this share of the samples' own tiles instead."""
    start: Fitted | None = None
    averaged: bool = False
    """End halfway between the weights of `start` and those learnt, which evens out the chance in each."""
    pseudo_share: float = 0.5
    """Of the tiles, where some samples are pseudo-labelled."""
    frozen_norm: bool = False
    unlabelled: Sequence[Sample] = ()
    """Tissue for the consistency loss of a mean teacher."""
    styles: Styles | None = None

    def inputs(self, settings: Settings, encoder: Encoder) -> dict[str, Any]:
        sections = {"seed", "network"} | ({"yolo"} if settings.network.is_yolo else set())
        sections |= {"mean_teacher"} if self.unlabelled else set()
        groups = self.samples, self.validation, self.unlabelled
        inputs = {
            "card": self.card.model_dump(mode="json", exclude={"second_opinion"}),
            "encoder": encoder.identity,
            "training": self.training.model_dump(),
            "samples": [[sample.key for sample in group] for group in groups],
            "pseudo_share": self.pseudo_share if any(sample.pseudo for sample in self.samples) else None,
            "held_out_share": self.held_out_share,
            "start": self.start and self.start.key,
            "frozen_norm": self.frozen_norm,
            "styles": self.styles and [self.styles.key, [sample.row.site for sample in self.samples]],
        }
        return settings.model_dump(include=sections) | inputs | ({"averaged": True} if self.averaged else {})


def fit(job: Job, settings: Settings, encoder: Encoder, device: Device, name: str, folder: Path) -> Model:
    """Train, write the history into `folder`, and return the model."""
    task, training, card, seed = TASKS[job.card.task], job.training, job.card, settings.seed
    tiles, validation, unlabelled = (
        TileSet.of(samples, task, card.mpp, len(card.classes), training)
        for samples in (job.samples, job.validation, job.unlabelled)
    )
    if not tiles.totals.any():
        raise InputError(f"{name}: the labels are too small to see at {card.mpp:g} µm/px. Lower mpp.")
    if job.held_out_share and len(tiles) > 1:
        validation, tiles = tiles.split(min(math.ceil(job.held_out_share * len(tiles)), len(tiles) - 1), seed)
    validation, _ = validation.split(VALIDATION_TILES * (8 if training.chooses_checkpoint else 1), seed)
    sampler = Sampler.weighted(tiles, task, training, job.pseudo_share, seed)

    torch.manual_seed(seed)
    model = _starting_model(job, encoder)
    lesson = Lesson(sampler, validation, training, settings.network.frozen, job.frozen_norm, job.styles)
    if settings.network.is_yolo:
        from fewslide.models.yolo import YoloDetector
        from fewslide.runs.yolo_fitting import fit_yolo

        assert isinstance(model.network, YoloDetector)
        history = fit_yolo(model.network, lesson, job.start is None, settings, device, name, folder)
    else:
        step: Supervised
        if len(unlabelled):
            tissue = Sampler(unlabelled, unlabelled.census[:, -1], training, seed)
            step = WithMeanTeacher(model, lesson, device, tissue, settings.mean_teacher)
        else:
            step = Supervised(model, lesson, device)
        history = train(step, _schedule(training, len(sampler.epoch)), seed, folder, name)
        if job.averaged and job.start:
            step.average_with(job.start.load().network, seed)
    if replicas.is_first():
        save_history(history, folder)
    return model


def save_history(history: History, folder: Path) -> None:
    write_json(folder / HISTORY, asdict(history))


def _starting_model(job: Job, encoder: Encoder) -> Model:
    model = Model.blank(job.card)
    if job.start:
        own = model.network.state_dict()
        inherited = load_file(job.start.stage.folder / WEIGHTS)
        # A network with other classes, such as the tumour finder, gets a new last layer.
        model.network.load_state_dict(
            {k: v if v.shape == own[k].shape else own[k] for k, v in inherited.items()}
        )
    elif encoder.weights:
        encoder.load_into(model.network.encoder)
    return model


def _schedule(training: Training, tiles: int) -> Schedule:
    """`training.epochs` are squeezed into the steps, wherever those are set or capped."""
    assert training.batch
    steps = training.steps or training.epochs * math.ceil(tiles / training.batch)
    steps = min(steps, training.max_steps or steps)
    epoch = math.ceil(steps / training.epochs)
    if training.schedule == "cosine":
        rate = cosine(training.learning_rate, steps)
    else:
        rate = stepped(training.learning_rate, training.lr_step_epochs * epoch)
    check_every = epoch if training.chooses_checkpoint else math.ceil(steps / CHECKS)
    return Schedule(steps, check_every, rate, training.chooses_checkpoint, training.patience)
