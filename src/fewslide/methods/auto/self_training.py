"""Self-training in two rounds: experts and a fine-tuned network teach a light student."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fewslide.cohort.cohort import by_case
from fewslide.errors import InputError
from fewslide.methods.auto.imported import ImportedExperts, load_imported
from fewslide.methods.auto.pool import Pool
from fewslide.methods.auto.settings import AutoSettings
from fewslide.methods.auto.teacher import EnsembleTeacher
from fewslide.methods.auto.validation_gate import ValidationGate
from fewslide.methods.base import Outcome
from fewslide.methods.baselines import fit_supervised
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample

STROKES_PSEUDO_SHARE = 0.9
NETWORK_FIELDS = "architecture", "encoder", "max_stride"


def self_train(kind: type[EnsembleTeacher], run: Run, features: Frozen[PatchFeatures]) -> Outcome:
    """Self-train in two rounds. The validation cases check the first, and teach in the second."""
    everyone = run.annotated + run.validation
    imported, (pool, grid) = load_imported(run, features), kind.choose_pool(run)
    gate, rows = ValidationGate(run, pool), list(pool)

    def label(teacher: EnsembleTeacher, half: Sequence[Row]) -> list[Sample]:
        return run.label([(row, teacher) for row in half], places=pool, grid=grid)

    tuned = fit_supervised(run) if run.annotated else _imported_generalist(imported, pool)
    experts, all_experts = kind.fit_experts(run, features, pool)
    teacher = with_best_share(
        kind(tuned, experts, AutoSettings.of(run.settings).expert_share, imported=imported), gate
    )
    labelled = label(teacher, rows[::2])
    student = fit_student(kind, run, "Student", run.annotated, labelled, tuned) if pool else tuned

    hurt = gate.prefers(tuned, student)
    findings = gate.findings(tuned, student if pool else None) | {
        "expert_share": teacher.expert_share,
        "shared_experts": _shared_experts(run),
    }
    best = tuned if hurt else student
    validated = replace(teacher, tuned=best).final_model(run)
    teacher = replace(teacher, tuned=best, experts=all_experts)
    labelled = [] if hurt else labelled + label(teacher, rows[1::2])
    final = fit_student(kind, run, "Final model", everyone, labelled, best, validation=(), averaged=True)
    # An imported generalist was not trained here, and has no name.
    trainings = [own for own in dict.fromkeys([tuned, student, final]) if own.name]
    model = replace(teacher, tuned=final).final_model(run, like=validated)
    return Outcome(model, trainings, labelled, validated, {"auto": findings})


def _shared_experts(run: Run) -> int:
    return sum(swarm.header.experts for swarm in run.swarms)


def _imported_generalist(imported: Sequence[ImportedExperts], pool: Pool) -> TrainedModel:
    """Return an imported generalist, from which a study with no annotations of its own starts."""
    if not pool:
        raise InputError("The swarms teach through unannotated slides, but no tissue was found on any.")
    return imported[0].generalist


def with_best_share(teacher: EnsembleTeacher, gate: ValidationGate) -> EnsembleTeacher:
    """Try the experts at half weight, then without them, and keep what validates clearly better."""
    if _only_strokes(gate.run.validation):  # Strokes avoid borders, where the network alone is at its worst.
        return teacher
    for share in (teacher.expert_share / 2, 0):
        rival = replace(teacher, expert_share=share)
        if not gate.prefers(replace(rival, soft=False), replace(teacher, soft=False), restyled=False):
            break
        teacher = rival
    return teacher


def _only_strokes(samples: Sequence[Sample]) -> bool:
    return bool(samples) and all(sample.labels.is_strokes_only for sample in samples)


def pseudo_share(run: Run, annotated: Sequence[Sample]) -> float:
    """Return the share of pseudo-labelled tiles in a batch.

    With imported swarms, the study's own annotations get the share that they would have if all hospitals
    pooled their cases. Strokes alone fill too little of a tile to be worth many.
    """
    if _only_strokes(annotated):
        return max(AutoSettings.of(run.settings).pseudo_share, STROKES_PSEUDO_SHARE)
    share, own = AutoSettings.of(run.settings).pseudo_share, len(by_case(annotated))
    shared = _shared_experts(run)
    return 1 - (1 - share) * own / (own + shared) if shared else share


def fit_student(
    kind: type[EnsembleTeacher],
    run: Run,
    name: str,
    annotated: Sequence[Sample],
    labelled: list[Sample],
    start: TrainedModel,
    **options: Any,
) -> TrainedModel:
    settings, training = AutoSettings.of(run.settings), run.plan.training
    changes = run.steps(run.plan.capped(settings.step_share))
    if labelled:
        changes["class_weighting"] = training.class_weighting * kind.CLASS_WEIGHTING
    config = start.config()
    if not annotated:  # An imported network is run as this study would run its own.
        config = run.config.model_copy(update={key: getattr(config, key) for key in NETWORK_FIELDS})
    options |= {"start": start, "config": config, "pseudo_share": pseudo_share(run, annotated)}
    return run.fit(name, [*annotated, *labelled], changes, **options)
