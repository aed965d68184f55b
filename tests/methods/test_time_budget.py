"""The time budget. The machine's pace is given, so that nothing here depends on a clock."""

import pytest
from helpers import TINY

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.methods import budget
from fewslide.methods.applying import expected_work, start_run
from fewslide.methods.auto.settings import AutoSettings
from fewslide.planning.estimate import estimate, step_seconds
from fewslide.planning.plan import MAX_POOL_EFFORT
from fewslide.stages.cache import Stages


@pytest.fixture
def planned(tumour_study, tmp_path, monkeypatch):
    cohort = Cohort.read(load_study(tumour_study))

    def plan(seconds, **changes):
        monkeypatch.setattr(budget, "measured_step_seconds", lambda _: seconds)
        study = load_study(tumour_study, TINY | {"training.steps": 100} | changes)
        return start_run(study, cohort, Stages(tmp_path)), cohort

    return plan


@pytest.mark.parametrize("method", ["auto", "supervised", "swarm"])
def test_the_work_fills_the_budget_and_a_resumed_run_keeps_it(planned, method):
    steps = []
    for minutes in (3, 30):
        run, cohort = planned(0.1, method=method, minutes=minutes)
        work, speed = (
            expected_work(run.settings, cohort, run.plan),
            step_seconds(run.settings, run.plan) / 0.1,
        )
        assert 0.95 < estimate(work, run.settings, cohort, run.plan, speed, 1).seconds / 60 / minutes <= 1
        steps.append(run.plan.training.steps)
    assert steps[1] > 8 * steps[0]
    assert planned(5, method=method, minutes=30)[0].plan == run.plan


def test_supervised_training_gets_the_steps_that_the_pace_allows(planned):
    assert planned(0.5, method="supervised", minutes=100)[0].plan.training.steps == pytest.approx(
        11_800, 0.05
    )


def test_the_pool_grows_only_so_far_and_too_little_time_still_gives_a_plan(planned):
    much, little = (planned(0.1, minutes=minutes)[0] for minutes in (600, 0.01))
    windows = AutoSettings.of(much.settings).pool_windows
    assert windows(much.plan) == MAX_POOL_EFFORT * TINY["auto.windows"]
    assert windows(little.plan) == 1 and little.plan.training.steps == 5


@pytest.mark.parametrize("cohort", ["tumour_study", "kidney_study"])
def test_the_pace_can_be_measured_for_each_task(cohort, request, tmp_path):
    study = load_study(request.getfixturevalue(cohort), TINY | {"minutes": 600})
    assert start_run(study, Cohort.read(study), Stages(tmp_path)).plan.effort > 1


def test_a_training_in_epochs_takes_no_budget(tumour_study):
    with pytest.raises(fewslide.InputError, match=r"use training\.max_steps"):
        load_study(tumour_study, {"preset": "paper", "minutes": 5})
