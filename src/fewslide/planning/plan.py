"""The plan: what the settings leave open, decided once from the labels and the device."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from fewslide.cohort.cohort import Cohort, amounts, by_case
from fewslide.errors import InputError
from fewslide.models.device import Device
from fewslide.models.swarm_file import SwarmFile
from fewslide.study.settings import Prediction, Settings, Training
from fewslide.study.validation import choose_stroke_validation, choose_validation
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample

CPU_BATCH = 8
CPU_MAX_BATCH_PIXELS = 8 * 256**2
CPU_MAX_STEPS = 1200
ENOUGH_FULL_CASES = 3
"""With fewer fully annotated cases, training keeps them, and cases with strokes validate."""
TILES_PER_STROKE = 4
MAX_POOL_EFFORT = 3
GPU_FACTOR = {"cpu": 1, "mps": 2, "cuda": 4}
"""Batches and steps both grow by this factor where there is the speed for it."""


class Plan(BaseModel):
    training: Training
    prediction: Prediction
    max_stride: int
    validation_cases: list[str]
    class_totals: list[float]
    """The amount of each class in the training cases."""
    outlines: bool = False
    speed: int = 1
    """The device's factor when the plan was made."""
    effort: float = 1
    """The factor by which a time budget has changed the work."""

    @property
    def pool_factor(self) -> float:
        """The multiple of its usual area that a method encodes. Memory limits its growth."""
        return self.speed * min(self.effort, MAX_POOL_EFFORT)

    def with_effort(self, effort: float) -> Plan:
        assert self.training.steps
        training = self.training.model_copy(update={"steps": max(round(self.training.steps * effort), 1)})
        return self.model_copy(update={"training": training, "effort": effort})

    def capped(self, share: float) -> float:
        """Return `share` of the steps, reduced where it would exceed the longest plan."""
        return min(share, max(CPU_MAX_STEPS * self.speed * self.effort / (self.training.steps or 1), 1))


def make_plan(settings: Settings, cohort: Cohort, device: Device, swarms: Sequence[SwarmFile] = ()) -> Plan:
    if swarms and not cohort.unannotated:
        raise InputError("The swarms teach through unannotated slides. Add train rows without annotations.")
    if not cohort.annotated and not swarms:
        raise InputError(
            "No training slide is annotated. Fill in the annotations column for some train rows; "
            "`fewslide suggest` chooses them. Or paint in `fewslide view`. The method auto can also learn "
            "from other hospitals' swarms."
        )
    task, training = TASKS[settings.task], settings.training
    in_case = {case: amounts(samples, settings) for case, samples in by_case(cohort.annotated).items()}
    if in_case:
        task.labels.check_classes(np.sum(list(in_case.values()), axis=0)[:-1], settings)
    held_out = _validation_cases(settings, cohort, in_case)
    kept = [amount for case, amount in in_case.items() if case not in held_out]
    *totals, pixels = np.sum([np.zeros(len(settings.classes) + 1), *kept], axis=0).tolist()
    pixels += sum(swarm.header.annotated_mm2 for swarm in swarms) * (1000 / settings.mpp) ** 2

    sizes, factor = task.training.sizes(cohort.annotated, settings), GPU_FACTOR[device.name]
    tile = training.tile or sizes.tile
    trained = [sample for sample in cohort.annotated if sample.row.case not in held_out]
    pixels += sum(_round_strokes(sample, settings, tile) for sample in trained)
    batch = training.batch or max(min(CPU_BATCH, CPU_MAX_BATCH_PIXELS // tile**2), 2) * factor
    steps = training.steps
    if steps is None and training.sampling == "random":
        passes = math.ceil(training.epochs * pixels * factor / (batch * tile**2))
        steps = min(max(passes, sizes.min_steps), CPU_MAX_STEPS) * factor
    overlap = sizes.overlap if settings.prediction.overlap is None else settings.prediction.overlap
    window = settings.prediction.window or max(sizes.window, 3 * overlap)
    scales = settings.prediction.scales if sizes.is_multiscale else [1.0]
    if 2 * overlap > window:
        raise InputError(
            f"prediction.window ({window}) must be at least twice prediction.overlap ({overlap})."
        )
    if training.tile_overlap >= tile:
        raise InputError(
            f"training.tile_overlap ({training.tile_overlap}) must be below training.tile ({tile})."
        )
    return Plan(
        training=training.model_copy(update={"tile": tile, "batch": batch, "steps": steps}),
        prediction=settings.prediction.model_copy(
            update={"window": window, "overlap": overlap, "scales": scales}
        ),
        max_stride=sizes.max_stride,
        validation_cases=held_out,
        class_totals=totals,
        outlines=sizes.outlines and not settings.network.is_yolo,
        speed=factor,
    )


def _validation_cases(settings: Settings, cohort: Cohort, in_case: Mapping[str, np.ndarray]) -> list[str]:
    """Return the cases to hold out: fully annotated ones if there are enough, and else those with strokes."""
    classes, unfit = len(settings.classes), cohort.unfit_to_score()
    countable = {sample.row.case for sample in cohort.annotated if not sample.labels.is_scattered}
    full = choose_validation(
        {case: in_case[case][:-1] for case in countable},
        settings.validation_share,
        settings.seed,
        unfit,
        TASKS[settings.task].calibration.ENOUGH_TO_CALIBRATE,
        # A model that continues must get most of what is new to it.
        most=len(countable - cohort.seen) // 2 if cohort.seen else None,
    )
    strokes = {
        case: np.sum([sample.labels.strokes.counts(classes) for sample in samples], axis=0)
        for case, samples in by_case(cohort.annotated).items()
        if case not in countable | cohort.seen
    }
    preferred = full if len(countable) >= ENOUGH_FULL_CASES else []
    lacking = np.sum([np.zeros(classes), *(in_case[case][:-1] for case in preferred)], axis=0) == 0
    stroked = choose_stroke_validation(
        {case: counts for case, counts in strokes.items() if counts.any()},
        settings.validation_share,
        settings.seed,
        unfit,
        lacking,
    )
    return sorted([*preferred, *stroked]) or full


def _round_strokes(sample: Sample, settings: Settings, tile: int) -> float:
    """Return the working pixels round a slide's strokes. Training has those to learn, not only the lines."""
    strokes = sample.labels.strokes.counts(len(settings.classes)).sum()
    return min(strokes * TILES_PER_STROKE * tile**2, math.prod(sample.row.slide.at(settings.mpp).size))
