"""A rough forecast of the time and the disk that a plan will take."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch

from fewslide.models.device import Device
from fewslide.runs.cohort import Cohort, amounts
from fewslide.runs.plan import Plan
from fewslide.study.settings import AUTO_WINDOW, Settings


class Work(NamedTuple):
    """What a method does. Trainings are counted in multiples of the planned steps."""

    trainings: float
    students: int = 0
    labellings: float = 0
    """Passes over the unannotated slides."""
    experts: bool = False
    styles: bool = False


WORK = {
    "auto": Work(1, students=2),
    "supervised": Work(1),
    "mean-teacher": Work(2),
    "pseudo-label": Work(1, students=1, labellings=1),
    "swarm": Work(1.2, students=1, labellings=4, experts=True),
    "gan": Work(1, styles=True),
    "gan-pseudo-label": Work(1, students=1, labellings=1, styles=True),
}

# Seconds on 2 cores with bf16, with the default networks.
TRAINING_SECONDS_PER_MEGAPIXEL = {"segment": 0.35, "detect": 0.76}
PREDICTION_SECONDS_PER_MEGAPIXEL = 0.35
BLEND_SECONDS_PER_MEGAPIXEL = 1.2
STYLE_STEP_SECONDS = 0.035
START_SECONDS = 15

NETWORKS = {
    "light": (1, 16),
    "unet++": (2, 26),
    "yolov8n": (1, 13),
    "yolov8s": (3, 45),
    "yolov8m": (9, 104),
    "yolov8l": (19, 175),
    "yolov8x": (30, 273),
}
"""The time relative to the light network's, and the megabytes of the weights."""
LABEL_MEGABYTES_PER_MEGAPIXEL = 0.02
ACCELERATOR_SPEED = {"mps": 5, "cuda": 20}
"""Assumed, not measured."""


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


def estimate(settings: Settings, cohort: Cohort, plan: Plan, device: Device, tissue_share: float) -> Estimate:
    """`tissue_share` is the share of an unannotated slide that is tissue."""
    work = WORK[settings.method]
    if not cohort.unannotated and settings.method != "auto":
        work = Work(1, styles=work.styles)
    pseudo, training = settings.pseudo, plan.training
    assert training.tile and training.batch and plan.prediction.window
    step_pixels = training.batch * training.tile**2
    steps = training.steps or training.epochs * amounts(cohort.annotated, settings)[-1] / step_pixels
    steps = min(steps, training.max_steps or steps)
    experts = len({sample.row.case for sample in cohort.annotated}) * work.experts
    is_auto = work is WORK["auto"]
    students = work.students * (1 if is_auto else pseudo.rounds)
    student_share = plan.capped(settings.auto.step_share) if is_auto else pseudo.step_share
    trainings = work.trainings + students * student_share + experts * settings.swarm.step_share

    def tissue_pixels(size: tuple[int, int], mpp: float) -> float:
        return math.prod(size) * (mpp / settings.mpp) ** 2 * tissue_share

    most = pseudo.max_windows * plan.prediction.window**2 or math.inf
    labelled = sum(min(tissue_pixels(row.slide.size, row.slide.mpp), most) for row in cohort.unannotated)
    encoded = min(labelled, settings.auto.windows * plan.speed * AUTO_WINDOW**2) * is_auto
    labelled *= work.labellings * pseudo.rounds
    scored = amounts(cohort.test, settings)[-1]

    slowness, megabytes = NETWORKS.get(settings.network.architecture, NETWORKS["light"])
    seconds = trainings * steps * step_pixels / 1e6 * TRAINING_SECONDS_PER_MEGAPIXEL[settings.task]
    seconds = slowness * (seconds + (labelled + scored) / 1e6 * PREDICTION_SECONDS_PER_MEGAPIXEL)
    seconds += encoded / 1e6 * BLEND_SECONDS_PER_MEGAPIXEL
    if work.styles or settings.style.augment:
        seconds += _style_seconds(settings, cohort)
    models = math.ceil(work.trainings) + students + experts + 4  # With RUN/model, and a checkpoint.
    return Estimate(
        START_SECONDS + seconds / _speed(device),
        models * megabytes + labelled / 1e6 * LABEL_MEGABYTES_PER_MEGAPIXEL,
    )


def _style_seconds(settings: Settings, cohort: Cohort) -> float:
    style, sources = settings.style, {sample.row.site for sample in cohort.annotated}
    targets = settings.adapt_sites or sources | {row.site for row in cohort.unannotated}
    pairs = {frozenset(pair) for pair in product(sources, targets) if pair[0] != pair[1]}
    size = (style.tile / 32) ** 2 * style.batch / 8 * style.filters / 8
    lengths = min(len(pairs), style.max_lengths) if style.shared else len(pairs)
    return lengths * (style.steps or 10 * style.epochs) * size * STYLE_STEP_SECONDS


def _speed(device: Device) -> float:
    on_cpu = (torch.get_num_threads() / 2) ** 0.7 * (1 if device.bf16 else 0.5)
    return ACCELERATOR_SPEED.get(device.name, on_cpu)
