"""`auto` for small objects: a slow teacher labels the pool, and the compact detector learns from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fewslide.files import digest
from fewslide.methods.auto.detection import DetectionTeacher, has_rare_class
from fewslide.methods.auto.self_training import pseudo_share, self_train, with_best_share
from fewslide.methods.auto.settings import AutoSettings
from fewslide.methods.auto.validation_gate import ValidationGate
from fewslide.methods.base import Outcome
from fewslide.methods.baselines import fit_supervised
from fewslide.models.bundle import Model
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.planning.plan import Plan
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.tasks.detection.mirrored import MirroredDetector
from fewslide.tasks.detection.networks import light_detector
from fewslide.tasks.detection.settings import COMPACT, LIGHT_ENCODER
from fewslide.tasks.samples import Sample

FINAL_SHARE = 0.3
"""The steps of the second round, as a share of the first's."""
RATE_FACTOR = 2.0
JITTER_SHARE = 0.5
"""The share of the colour augmentation that the student keeps. The pool shows it real variation."""


class MirroredTeacher(DetectionTeacher):
    @property
    def key(self) -> str:
        return digest([super().key, "mirrored"])

    def load_network(self) -> Model:
        model = self.tuned.load()
        network = light_detector(MirroredDetector, model.config)
        network.load_state_dict(model.network.state_dict())
        return Model(model.config, network)


def teacher_encoders(settings: Settings) -> list[str]:
    return [LIGHT_ENCODER] if settings.network.architecture == COMPACT else []


def with_light_detector(run: Run) -> Run:
    """Return the run with the teacher's network in place of the compact one. A continued model stays."""
    if run.earlier or not teacher_encoders(run.settings):
        return run
    network = run.settings.network.model_copy(update={"architecture": "light", "encoder": LIGHT_ENCODER})
    training = run.plan.training.model_copy(update={"frozen_norm": True})
    return replace(
        run,
        study=replace(run.study, settings=run.settings.model_copy(update={"network": network})),
        plan=run.plan.model_copy(update={"training": training}),
    )


def student_share(settings: Settings, plan: Plan) -> float:
    """Return the student's steps as a multiple of the planned ones. It takes many, cheap steps."""
    return 2 * plan.capped(1.5 * AutoSettings.of(settings).step_share)


def suits_distilling(plan: Plan) -> bool:
    return plan.max_stride <= 16 and not has_rare_class(plan)


def train_small_object_detector(run: Run, features: Frozen[PatchFeatures]) -> Outcome:
    """Distil, unless objects are large, a class is rare or there is no pool. Then self-train the teacher."""
    light = with_light_detector(run)
    suits = light is not run and run.unannotated and suits_distilling(run.plan)
    if suits and (outcome := _distil(run, light, features)):
        return outcome
    return replace(self_train(DetectionTeacher, light, features), encoder=light.encoder)


def _distil(run: Run, light: Run, features: Frozen[PatchFeatures]) -> Outcome | None:
    """Train the student in two rounds. Return None without a pool, or if it falls clearly short."""
    pool, grid = DetectionTeacher.choose_pool(run)
    if not pool:
        return None
    gate, tuned = ValidationGate(run, pool), fit_supervised(light)
    experts, _ = DetectionTeacher.fit_experts(run, features, pool)
    teacher = with_best_share(
        DetectionTeacher(tuned, experts, AutoSettings.of(run.settings).expert_share), gate
    )
    labeller = MirroredTeacher(tuned, experts, teacher.expert_share)
    labelled = run.label([(row, labeller) for row in pool], places=pool, grid=grid)

    student = _fit_student(run, "Student", run.annotated, labelled, 1)
    if gate.prefers(tuned, student):
        return None
    everyone, options = run.annotated + run.validation, {"validation": (), "averaged": True}
    final = _fit_student(
        run, "Final model", everyone, labelled, FINAL_SHARE, start=student, config=student.config(), **options
    )
    findings = {"teacher": LIGHT_ENCODER, "expert_share": teacher.expert_share} | gate.findings(
        tuned, student
    )
    return Outcome(final, [tuned, student, final], labelled, student, {"auto": findings})


def _fit_student(
    run: Run,
    name: str,
    annotated: Sequence[Sample],
    labelled: Sequence[Sample],
    length: float,
    **options: Any,
) -> TrainedModel:
    training = run.plan.training
    changes = run.steps(length * student_share(run.settings, run.plan)) | {
        "learning_rate": training.learning_rate * (1 if "start" in options else RATE_FACTOR),
        "class_weighting": training.class_weighting * DetectionTeacher.CLASS_WEIGHTING,
        "stain_jitter": training.stain_jitter * JITTER_SHARE,
        "density_jitter": training.density_jitter * JITTER_SHARE,
    }
    # It takes half as many annotated tiles as a student that starts from its teacher's weights.
    share = (1 + pseudo_share(run, annotated)) / 2
    return run.fit(name, [*annotated, *labelled], changes, pseudo_share=share, **options)
