"""The `auto` method, which has a recipe for each task."""

from collections.abc import Callable
from typing import NamedTuple

from fewslide.cohort.cohort import Cohort
from fewslide.methods.auto import compact_segmenter, distillation
from fewslide.methods.auto.detection import DETECTION_DEFAULTS
from fewslide.methods.auto.segmentation import ProbeTeacher, is_compact
from fewslide.methods.auto.self_training import self_train
from fewslide.methods.auto.settings import AutoSettings
from fewslide.methods.auto.shared_experts import SwarmTeacher
from fewslide.methods.auto.voting import recipe as voting
from fewslide.methods.auto.voting.choosing import prefers_voting
from fewslide.methods.auto.work import detector_work, segmenter_work
from fewslide.methods.base import Method, Outcome
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.planning.estimate import Work
from fewslide.planning.plan import Plan
from fewslide.runs.run import Run
from fewslide.study.settings import Settings


class _Recipe(NamedTuple):
    train: Callable[[Run, Frozen[PatchFeatures]], Outcome]
    work: Callable[[Settings, Cohort, Plan], Work]


def auto(run: Run) -> Outcome:
    # A gated encoder fails here, before any training.
    return RECIPES[run.settings.task].train(
        run, Frozen(PatchFeatures, run.frozen_encoder, run.settings.device)
    )


def _segment(run: Run, features: Frozen[PatchFeatures]) -> Outcome:
    if is_compact(run.settings):
        return compact_segmenter.train_compact_segmenter(run, features)
    return self_train(SwarmTeacher if run.swarms else ProbeTeacher, run, features)


def _detect(run: Run, features: Frozen[PatchFeatures]) -> Outcome:
    heads = voting.Heads(distillation.with_light_detector(run), features)
    return (
        voting.self_train(heads)
        if prefers_voting(heads)
        else distillation.train_small_object_detector(run, features)
    )


def _work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    return RECIPES[settings.task].work(settings, cohort, plan)


def _check(settings: Settings) -> None:
    if settings.network.is_yolo:
        raise ValueError("auto needs the light detector; with YOLOv8, choose the method pseudo-label")


RECIPES = {"segment": _Recipe(_segment, segmenter_work), "detect": _Recipe(_detect, detector_work)}
AUTO = Method(
    auto,
    list(RECIPES),
    _work,
    [AutoSettings],
    {("detect", "default"): DETECTION_DEFAULTS},
    _check,
    needs_frozen_encoder=True,
    takes_swarms=True,
    makes_pseudo_labels=True,
    learns_from_validation=True,
    further_encoders=distillation.teacher_encoders,
)
