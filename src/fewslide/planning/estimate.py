"""A rough forecast of the time and the disk that a plan will take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fewslide.cohort.cohort import Cohort, amounts
from fewslide.models.device import Device
from fewslide.planning.plan import Plan
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS


class Work(NamedTuple):
    """The amount of work that a method does."""

    trainings: float = 1
    """The total training, in multiples of the planned steps."""
    models: int = 1
    labellings: float = 0
    """Passes of a network over the unannotated slides."""
    encoded_pixels: float = 0
    """The most unannotated tissue that a frozen encoder sees."""
    encodings: float = 1
    """The work on that tissue, in multiples of encoding it."""
    other_seconds: float = 0
    """Of any further work, on two cores with bf16."""


# Seconds on 2 cores with bf16, with the default networks.
PREDICTION_SECONDS_PER_MEGAPIXEL = 0.15
ENCODER_SECONDS_PER_MEGAPIXEL = 0.45
START_SECONDS, SECONDS_PER_SLIDE = 20, 0.008
"""For imports, checking the study, and the report. They depend little on the device."""

NETWORKS = {
    "light": (1, 16),
    "compact, to segment": (1.1, 5),
    "compact, to detect": (0.33, 5),
    "unet++": (2, 26),
    "yolov8n": (1, 13),
    "yolov8s": (3, 45),
    "yolov8m": (9, 104),
    "yolov8l": (19, 175),
    "yolov8x": (30, 273),
}
"""For each architecture, its time relative to the light network's, and its weights' megabytes."""
LABEL_MEGABYTES_PER_MEGAPIXEL = 0.02
ACCELERATOR_SPEED = {"mps": 5, "cuda": 20}
"""The speed relative to two CPU cores. It is assumed, not measured."""


@dataclass(frozen=True)
class Estimate:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        minutes = max(self.seconds / 60, 1)
        time = f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
        disk = (
            f"{round(self.megabytes, -1):.0f} MB"
            if self.megabytes < 995
            else f"{self.megabytes / 1e3:.1f} GB"
        )
        return f"about {time} and {disk} of disk"


def in_words(settings: Settings, plan: Plan, device: Device) -> str:
    training = plan.training
    length = f"{training.steps} steps" if training.steps else f"{training.epochs} epochs"
    return (
        f"{settings.method}, {length} with {training.batch} tiles of {training.tile} px a step, "
        f"on {device.name} in {'bf16' if device.bf16 else 'fp32'}"
    )


def estimate(
    work: Work, settings: Settings, cohort: Cohort, plan: Plan, speed: float, tissue_share: float
) -> Estimate:
    """Return the time and disk that the work takes, if `tissue_share` of an unannotated slide is tissue.

    `speed` is relative to two cores with bf16.
    """
    pseudo, training = settings.pseudo, plan.training
    assert training.tile and training.batch and plan.prediction.window
    step_pixels = training.batch * training.tile**2
    steps = training.steps or training.epochs * amounts(cohort.annotated, settings)[-1] / step_pixels
    steps = min(steps, training.max_steps or steps)

    def tissue_pixels(size: tuple[int, int], mpp: float) -> float:
        return math.prod(size) * (mpp / settings.mpp) ** 2 * tissue_share

    most = pseudo.max_windows * plan.prediction.window**2 or math.inf
    labelled = sum(min(tissue_pixels(row.slide.size, row.slide.mpp), most) for row in cohort.unannotated)
    encoded = min(labelled, work.encoded_pixels)
    labelled *= work.labellings
    scored = amounts(cohort.test, settings)[-1]

    slowness, megabytes = _network(settings)
    seconds = work.trainings * steps * step_seconds(settings, plan)
    seconds += slowness * (labelled + scored) / 1e6 * PREDICTION_SECONDS_PER_MEGAPIXEL
    seconds += work.encodings * encoded / 1e6 * ENCODER_SECONDS_PER_MEGAPIXEL + work.other_seconds
    models = work.models + 5  # With the released copy, RUN/model, and a checkpoint.
    slides = len(cohort.annotated) + len(cohort.unannotated) + len(cohort.test)
    return Estimate(
        START_SECONDS + slides * SECONDS_PER_SLIDE + seconds / speed,
        models * megabytes + labelled / 1e6 * LABEL_MEGABYTES_PER_MEGAPIXEL,
    )


def step_seconds(settings: Settings, plan: Plan) -> float:
    """Return the time of a training step on two cores with bf16."""
    training = plan.training
    assert training.tile and training.batch
    megapixels = training.batch * training.tile**2 / 1e6
    return _network(settings)[0] * megapixels * TASKS[settings.task].training.SECONDS_PER_MEGAPIXEL


def _network(settings: Settings) -> tuple[float, float]:
    name = settings.network.architecture
    return NETWORKS.get(name) or NETWORKS[f"{name}, to {settings.task}"]


def assumed_speed(device: Device) -> float:
    on_cpu = (torch.get_num_threads() / 2) ** 0.7 * (1 if device.bf16 else 0.5)
    return ACCELERATOR_SPEED.get(device.name, on_cpu)
