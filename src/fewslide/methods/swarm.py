"""Swarm of Models (Weng et al., Sci Rep 15, 45667, 2025)."""

import numpy as np

from fewslide.methods.baselines import supervised
from fewslide.methods.fusion import Fused
from fewslide.methods.matching import Matching
from fewslide.methods.signatures import find_tumour, signatures
from fewslide.runs.cohort import amounts, by_case
from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run, Teacher
from fewslide.runs.stages import each
from fewslide.tasks.base import Sample

EXPERT_RATE_SHARE = 0.15
"""Of the learning rate. Experts that stray further from the generalist forget what other cases taught it."""


def swarm(run: Run) -> Fitted:
    """Label each unannotated case with the expert of its most similar annotated case."""
    encoder = run.frozen_encoder  # First, so that a gated encoder is refused before any long work.
    generalist = supervised(run)
    experts = fit_experts(run, generalist)
    annotated = signatures(run, encoder, run.annotated + run.validation, run.settings.expert_indices[0])
    unannotated = signatures(run, encoder, find_tumour(run, generalist), tumour=0)
    matching = Matching.of(annotated, unannotated, experts.keys(), run.settings.swarm, run.settings.seed)
    run.findings["swarm"] = matching.describe(run.study.rows)
    teachers = [(row, experts.get(matching.expert_for(row.case), generalist)) for row in run.unannotated]
    return run.fit_student("Final model", run.label(teachers), generalist)


def fit_experts(run: Run, generalist: Fitted) -> dict[str | None, Teacher]:
    """One expert for each annotated case, fused with the generalist.

    A case with one class only, or without an expert class, could change none of the generalist's labels.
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


def _fit_expert(run: Run, name: str, samples: list[Sample], generalist: Fitted) -> Fitted:
    settings, training = run.settings.swarm, run.plan.training
    held_out = settings.expert_validation if training.chooses_checkpoint else 0
    if not settings.from_generalist:
        return run.fit(name, samples, validation=(), held_out_share=held_out)
    brief = run.steps(settings.step_share) | {"learning_rate": training.learning_rate * EXPERT_RATE_SHARE}
    return run.fit(
        name, samples, brief, validation=(), held_out_share=held_out, start=generalist, frozen_norm=True
    )
