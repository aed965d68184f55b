"""How much work each of `auto`'s recipes does, for the estimate and the time budget."""

from fewslide.cohort.cohort import Cohort
from fewslide.methods.auto import compact_segmenter, distillation
from fewslide.methods.auto.segmentation import is_compact
from fewslide.methods.auto.settings import AUTO_WINDOW, AutoSettings
from fewslide.methods.auto.voting.choosing import suits_voting
from fewslide.methods.auto.voting.recipe import head_steps
from fewslide.planning.estimate import ENCODER_SECONDS_PER_MEGAPIXEL, Work
from fewslide.planning.plan import Plan
from fewslide.study.settings import Settings

POOL_PASSES = 2.0
"""The encoding of the annotations, and the networks' passes over the pool, cost as much as its encoding."""
COMPACT_SECONDS = 5
"""For solving the last layers anew, and for choosing between the models, on two cores with bf16."""
TEACHER_STEP = 3.0
"""A step of the light detector, in steps of the compact one."""
HEAD_STEP_SECONDS = 0.04
"""Of the voting head, on two cores with bf16."""
VOTING_WINDOWS = 5 / 3
"""All windows that the voting detector encodes, for each annotated one."""


def segmenter_work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    if not (is_compact(settings) and cohort.unannotated):
        return _self_training(settings, cohort, plan, 1)
    work = _self_training(settings, cohort, plan, compact_segmenter.SUPERVISED_SHARE)
    return work._replace(other_seconds=COMPACT_SECONDS)


def detector_work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    if suits_voting(settings, cohort.annotated):
        megapixels = VOTING_WINDOWS * AutoSettings.of(settings).pool_windows(plan) * AUTO_WINDOW**2 / 1e6
        seconds = (
            3 * head_steps(settings, plan) * HEAD_STEP_SECONDS + megapixels * ENCODER_SECONDS_PER_MEGAPIXEL
        )
        return Work(trainings=0, models=8, other_seconds=seconds)
    work = _self_training(settings, cohort, plan, 1)
    if not distillation.teacher_encoders(settings):
        return work
    if cohort.unannotated and distillation.suits_distilling(plan):
        students = (1 + distillation.FINAL_SHARE) * distillation.student_share(settings, plan)
        return work._replace(trainings=TEACHER_STEP + students)
    return work._replace(trainings=TEACHER_STEP * work.trainings)


def _self_training(settings: Settings, cohort: Cohort, plan: Plan, first: float) -> Work:
    own, students = AutoSettings.of(settings), 2 if cohort.unannotated else 1
    return Work(
        trainings=first + students * plan.capped(own.step_share),
        models=3,
        encoded_pixels=own.pool_pixels(plan),
        encodings=POOL_PASSES,
    )
