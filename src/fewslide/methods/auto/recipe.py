"""Our own recipe: closed-form experts and a fine-tuned network teach a light student, in two rounds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fewslide.errors import InputError
from fewslide.methods.auto.experts import fit_experts
from fewslide.methods.auto.guard import Guard
from fewslide.methods.auto.guests import Guest, invite
from fewslide.methods.auto.pool import Pool, choose_pool, teacher_grid
from fewslide.methods.auto.teacher import Blend, delivered
from fewslide.methods.baselines import supervised
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.cohort import by_case
from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run
from fewslide.tasks.base import Sample

NETWORK_FIELDS = "architecture", "encoder", "max_stride"


def auto(run: Run) -> Fitted:
    """The first round is checked on the validation cases. The second learns from those too."""
    encoder = run.frozen_encoder  # First, so that a gated encoder is refused before any long work.
    features = Frozen(PatchFeatures, encoder, run.settings.device)
    guests, experts_of = invite(run, features), partial(fit_experts, run, encoder, features)
    pool, everyone = choose_pool(run), run.annotated + run.validation
    run.seen |= dict.fromkeys(pool)
    guard, rows = Guard(run, pool), list(pool)

    tuned = supervised(run) if run.annotated else _borrowed(guests, pool)
    teacher = Blend(tuned, experts_of(run.annotated), run.settings.auto.expert_share, guests=guests)
    teacher = _tested(teacher, guard)
    labelled = _label(run, teacher, {row: pool[row] for row in rows[::2]})
    student = _learn(run, "Student", run.annotated, labelled, tuned) if pool else tuned

    hurt = guard.prefers(tuned, student)
    run.findings["auto"] = {
        "expert_share": teacher.expert_share,
        "supervised": guard.score(tuned),
        "student": guard.score(student) if pool else None,
        "unannotated_used": bool(pool) and not hurt,
        "shared_experts": sum(swarm.header.experts for swarm in run.swarms),
    }
    best = tuned if hurt else student
    run.validated = delivered(run, replace(teacher, tuned=best))
    teacher = replace(teacher, tuned=best, experts=experts_of(everyone))
    labelled = [] if hurt else labelled + _label(run, teacher, {row: pool[row] for row in rows[1::2]})
    final = _learn(run, "Final model", everyone, labelled, best, validation=(), averaged=True)
    return delivered(run, replace(teacher, tuned=final), like=run.validated)


def _borrowed(guests: Sequence[Guest], pool: Pool) -> Fitted:
    """What a study with no annotations of its own starts from."""
    if not pool:
        raise InputError("The swarms teach through unannotated slides, but no tissue was found on any.")
    return guests[0].generalist


def _tested(teacher: Blend, guard: Guard) -> Blend:
    """Halve the experts' share, and then drop it, while that is clearly better on the validation cases."""
    for share in (teacher.expert_share / 2, 0):
        rival = replace(teacher, expert_share=share)
        if not guard.prefers(replace(rival, soft=False), replace(teacher, soft=False), restyled=False):
            break
        teacher = rival
    return teacher


def _label(run: Run, teacher: Blend, pool: Pool) -> list[Sample]:
    return run.label([(row, teacher) for row in pool], places=pool, grid=teacher_grid(run))


def _pseudo_share(run: Run, annotated: Sequence[Sample]) -> float:
    """The study's own annotations get the share that they would have if all hospitals pooled their cases."""
    share, own = run.settings.auto.pseudo_share, len(by_case(annotated))
    shared = sum(swarm.header.experts for swarm in run.swarms)
    return 1 - (1 - share) * own / (own + shared) if shared else share


def _learn(
    run: Run, name: str, annotated: Sequence[Sample], labelled: list[Sample], start: Fitted, **options: Any
) -> Fitted:
    settings, training = run.settings.auto, run.plan.training
    changes = run.steps(run.plan.capped(settings.step_share))
    if labelled:  # The teacher's labels favour the scarce classes already.
        changes["class_weighting"] = training.class_weighting / 2
    run.pseudo_labels = labelled
    card = start.card()
    if not annotated:  # A borrowed network is run as this study would run its own.
        card = run.card.model_copy(update={key: getattr(card, key) for key in NETWORK_FIELDS})
    options |= {"start": start, "card": card, "pseudo_share": _pseudo_share(run, annotated)}
    return run.fit(name, [*annotated, *labelled], changes, **options)
