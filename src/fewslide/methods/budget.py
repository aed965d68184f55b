"""Fitting a method's work to the time that a user allows."""

import bisect
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.files import digest, read_json, write_json
from fewslide.inference.loading import blank_model
from fewslide.models.networks import CompilableNetwork
from fewslide.planning.estimate import Work, estimate, step_seconds
from fewslide.planning.plan import Plan
from fewslide.runs.run import Run
from fewslide.study.settings import PLACES, Settings
from fewslide.training.steps import ready_to_train

EFFORTS = np.geomspace(0.05, 1000, 400)
"""The multiples of the usual work from which one is chosen."""
WARM_UP_STEPS, TIMED_STEPS = 2, 7
STEP_OVERHEAD = 1.5
"""A whole step against its forward and backward pass. It adds the tiles, the optimiser and validation."""


def budgeted_plan(run: Run, cohort: Cohort, work_of: Callable[[Settings, Cohort, Plan], Work]) -> Plan:
    """Return the plan with the most work that fits the budget. It is a stage, so a resumed run keeps it."""
    settings = run.settings

    def compute(folder: Path) -> None:
        speed = step_seconds(settings, run.plan) / measured_step_seconds(run)

        def is_over_budget(effort: float) -> bool:
            plan = run.plan.with_effort(effort)
            forecast = estimate(
                work_of(settings, cohort, plan), settings, cohort, plan, speed, tissue_share=1
            )
            return forecast.seconds > 60 * (settings.minutes or 0)

        fitting = bisect.bisect_left(EFFORTS, True, key=is_over_budget)
        write_json(folder / "effort.json", round(float(EFFORTS[max(fitting - 1, 0)]), 3))

    inputs = {
        "settings": settings.model_dump(mode="json", exclude=PLACES),
        "plan": run.plan.model_dump(mode="json"),
        "unannotated": digest(sorted(row.slide.key for row in run.unannotated)),
    }
    return run.plan.with_effort(
        read_json(run.stages.run("budget", inputs, compute, version=1).folder / "effort.json")
    )


def measured_step_seconds(run: Run) -> float:
    """Time a few steps of the run's network on noise, and return what a real step should take."""
    training, device = run.plan.training, run.device
    network = ready_to_train(blank_model(run.config).network, training, run.settings.network.frozen, device)
    assert isinstance(network, CompilableNetwork) and training.batch and training.tile
    shape = training.batch, training.tile, training.tile, 3
    images = device.images(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    seconds = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        with device.autocast():
            loss = network.compute_maps(images).square().mean()
        loss.backward()
        loss.item()  # This waits for a GPU.
        seconds.append(time.perf_counter() - start)
    return STEP_OVERHEAD * median(seconds[WARM_UP_STEPS:])
