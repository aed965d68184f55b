"""The recipe of the swarm, and its experts."""

import numpy as np

from fewslide.cohort.cohort import Cohort, amounts, by_case
from fewslide.methods.base import Method, Outcome
from fewslide.methods.baselines import fit_supervised
from fewslide.methods.swarm.finder import fit_tumour_finder
from fewslide.methods.swarm.fusion import Fused
from fewslide.methods.swarm.matching import Matching
from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.methods.swarm.signatures import signatures
from fewslide.planning.estimate import Work
from fewslide.planning.plan import Plan
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run, Teacher
from fewslide.stages.cache import each
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample

EXPERT_RATE_SHARE = 0.15
"""The experts' share of the learning rate. With more, they forget what the generalist knew."""


def swarm(run: Run) -> Outcome:
    """Label each unannotated case with the expert of its most similar annotated case."""
    encoder = run.frozen_encoder  # First, so that a gated encoder is refused before any long work.
    generalist = fit_supervised(run)
    experts = fit_experts(run, generalist)
    annotated = signatures(run, encoder, run.annotated + run.validation, run.settings.expert_indices[0])
    finder = fit_tumour_finder(run, generalist)
    found = run.label([(row, finder) for row in run.unannotated], "Finding tumour")
    unannotated = signatures(run, encoder, found, tumour=0)
    matching = Matching.of(
        annotated, unannotated, experts.keys(), SwarmSettings.of(run.settings), run.settings.seed
    )
    teachers: list[tuple[Row, Teacher]] = [
        (row, experts.get(matching.expert_for(row.case)) or generalist) for row in run.unannotated
    ]
    labelled = run.label(teachers)
    final = run.fit_student("Final model", labelled, generalist)
    trainings = [generalist, *(fused.expert for fused in experts.values()), finder, final]
    return Outcome(final, trainings, labelled, findings={"swarm": matching.describe(run.study.rows)})


def fit_experts(run: Run, generalist: TrainedModel) -> dict[str | None, Fused]:
    """Train an expert for each annotated case, and fuse it with the generalist.

    A case with one class only, or without an expert class, gets none: it could change no label.
    """
    cases, expert_classes = by_case(run.annotated + run.validation), tuple(run.settings.expert_indices)
    known = {
        case: tuple(np.flatnonzero(amounts(own, run.settings)[:-1]).tolist()) for case, own in cases.items()
    }
    useful = [case for case in cases if len(known[case]) > 1 and set(known[case]) & set(expert_classes)]
    experts = each(
        lambda case: _fit_expert(run, f"Expert {case}", cases[case], generalist), useful, "Experts"
    )
    return {
        case: Fused(expert, generalist, expert_classes, known[case])
        for case, expert in zip(useful, experts, strict=True)
    }


def _fit_expert(run: Run, name: str, samples: list[Sample], generalist: TrainedModel) -> TrainedModel:
    settings, training = SwarmSettings.of(run.settings), run.plan.training
    held_out = settings.expert_validation if training.chooses_checkpoint else 0
    if not settings.from_generalist:
        return run.fit(name, samples, validation=(), held_out_share=held_out)
    brief = run.steps(settings.step_share) | {"learning_rate": training.learning_rate * EXPERT_RATE_SHARE}
    return run.fit(
        name, samples, brief, validation=(), held_out_share=held_out, start=generalist, frozen_norm=True
    )


def _work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    experts = len(by_case(cohort.annotated))
    trainings = 1.2 + settings.pseudo.step_share + experts * SwarmSettings.of(settings).step_share
    return Work(trainings, models=3 + experts, labellings=4)


SWARM = Method(
    swarm,
    ["segment"],
    _work,
    [SwarmSettings],
    {("segment", "paper"): {"swarm": {"max_tiles": 0, "from_generalist": False}}},
    without_unannotated="supervised",
    needs_frozen_encoder=True,
    makes_pseudo_labels=True,
    learns_from_validation=True,
)
