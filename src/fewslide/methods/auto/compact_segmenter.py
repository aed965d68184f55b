"""`auto` for the compact segmenter: the probe teaches at the study's resolution, and it may learn at half."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fewslide.methods.auto.resolution import coarsened
from fewslide.methods.auto.segmentation import ProbeTeacher
from fewslide.methods.auto.self_training import fit_student
from fewslide.methods.auto.settings import AutoSettings
from fewslide.methods.auto.validation_gate import ValidationGate
from fewslide.methods.base import Outcome
from fewslide.methods.baselines import fit_supervised
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.run import Run
from fewslide.slides.grid import Window
from fewslide.tasks.samples import Sample

SUPERVISED_SHARE = 0.3
"""The share of the planned steps that the supervised model takes. They do more with the pseudo-labels."""


def train_compact_segmenter(run: Run, features: Frozen[PatchFeatures]) -> Outcome:
    """Learn from the probe alone, and then from the probe and the student together."""
    coarse, (pool, grid) = coarsened(run), ProbeTeacher.choose_pool(run)
    shrink = round(coarse.settings.mpp / run.settings.mpp)
    places = {row: _shrunk(own, shrink) for row, own in pool.items()}
    gate, fit = ValidationGate(coarse, places), partial(fit_student, ProbeTeacher, coarse, refitted=True)

    def label(teacher: ProbeTeacher) -> list[Sample]:
        labelled = run.label([(row, teacher) for row in pool], places=pool, grid=grid)
        return [replace(sample, places=places[sample.row]) for sample in labelled]

    best = tuned = fit_supervised(coarse, SUPERVISED_SHARE if pool else 1)
    share, student, labelled = AutoSettings.of(run.settings).expert_share, None, list[Sample]()
    if pool:
        probe, probe_of_all = ProbeTeacher.fit_experts(run, features, pool)
        student = fit("Student", run.annotated, label(ProbeTeacher(tuned, probe, 1 if share else 0)), tuned)
        if not gate.prefers(tuned, student):
            best, labelled = student, label(ProbeTeacher(student, probe_of_all, share))
    final = fit("Final model", run.annotated + run.validation, labelled, best, validation=(), averaged=True)
    findings = {"expert_share": share} | gate.findings(tuned, student)
    return Outcome(final, list(filter(None, [tuned, student, final])), labelled, best, {"auto": findings})


def _shrunk(windows: Sequence[Window], factor: int) -> tuple[Window, ...]:
    return tuple(Window(*(value // factor for value in window)) for window in windows)
