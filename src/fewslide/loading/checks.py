"""All that can be known to be wrong with a study before any long work, found in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError, Problems, agreeing
from fewslide.files import recall
from fewslide.inference.domain import Domain
from fewslide.loading.study import gather_study
from fewslide.methods import METHODS
from fewslide.methods.applying import swarms_of
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.models.swarm_file import SwarmFile
from fewslide.planning.plan import Plan, make_plan
from fewslide.progress import track
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.duplicates import copies
from fewslide.slides.modality import Modality, modality_of, preview
from fewslide.slides.rasters import Area
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS

MPP_FACTOR = 3
"""How far a slide's resolution may be from the cohort's median. A mix of 20x and 40x is within it."""
MAX_OFF_TISSUE = 2 / 3


@dataclass
class Inspection:
    """What could be read of a study. Each part is None where `problems` kept it from being made."""

    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    study: Study | None = None
    cohort: Cohort | None = None
    plan: Plan | None = None
    tissue: dict[Row, Area] = field(default_factory=dict)
    """A coarse tissue mask of each annotated slide."""
    modalities: dict[Row, Modality | None] = field(default_factory=dict)
    domain: Domain | None = None
    """That of the model which the study would train."""

    def look_at(self, row: Row) -> None:
        self.tissue[row], self.modalities[row] = preview(row.slide)
        if self.modalities[row] == "dark":
            self.notes.append(f"{row.name} is mostly dark. It may be fluorescence that was saved as RGB.")


def checked(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    to_train: bool = True,
    for_any_method: bool = False,
) -> tuple[Study, Cohort]:
    """Return the study and its cohort, or raise an InputError that lists all their problems.

    A few damaged slides that training can do without are no obstacle. The cohort lists them as `damaged`.
    With `for_any_method`, the unannotated slides are checked even if the study's method uses none.
    """
    found = inspect(path, overrides, to_train=to_train)
    if not found.problems.found:
        check_unannotated(found, every_slide=True, for_any_method=for_any_method)
    if found.problems.found:
        found.problems.raise_any()
    assert found.study and found.cohort
    found.cohort.refuse_much_damage()
    return replace(found.study, notes=tuple(found.notes)), found.cohort


def inspect(path: Path, overrides: Mapping[str, Any] | None = None, *, to_train: bool = True) -> Inspection:
    found = Inspection()
    problems = found.problems
    study = found.study = gather_study(path, overrides, problems)
    if study is None:
        return found
    cohort = Cohort.gather(study, problems)
    notes = found.notes = [*study.notes, *cohort.notes]
    _refuse_copies(study.rows, problems)
    if to_train:
        cohort = _with_copies(cohort, notes)
    _note_resolutions(study, notes)
    for sample in track(cohort.annotated + cohort.test, "Looking at annotated slides", quiet=True):
        row = sample.row
        try:
            found.look_at(row)
        except DamagedSlideError as error:
            problems.add(row.place, error, damage=row.split == "test")
            cohort = cohort.without(row, problems.damaged)
            continue
        if (share := _share_off_tissue(sample.labels, found.tissue[row], study.settings)) > MAX_OFF_TISSUE:
            notes.append(
                f"{row.name}: {share:.0%} of what is annotated lies on no tissue. The annotations may be "
                "shifted, or another slide's: see them with `fewslide check`."
            )
    found.cohort = cohort
    if to_train:
        _check_test_slides(found, study.settings, cohort)
        _plan(found, study, cohort)
    return found


def _unannotated_in_use(settings: Settings, cohort: Cohort, for_any_method: bool = False) -> list[Row]:
    sites, method = settings.adapt_sites, METHODS[settings.method]
    is_used = for_any_method or method.makes_pseudo_labels or method.without_unannotated is not None
    return [row for row in cohort.unannotated if is_used and (sites is None or row.site in sites)]


def _check_test_slides(found: Inspection, settings: Settings, cohort: Cohort) -> None:
    """Add a problem for each test slide that `predict` would refuse, once the model is trained."""
    annotated = [sample.row for sample in cohort.annotated]
    mpps = [row.slide.mpp for row in annotated + _unannotated_in_use(settings, cohort)]
    modalities = frozenset(filter(None, map(found.modalities.get, annotated)))
    domain = found.domain = Domain(max(settings.mpp, float(np.median(mpps or [0]))), modalities)
    for row in (sample.row for sample in cohort.test if mpps):
        with found.problems.catching(row.place):
            found.notes += domain.check_resolution(row.slide)
            found.notes += domain.check_modality(row.slide, found.modalities[row])


def check_unannotated(found: Inspection, *, every_slide: bool, for_any_method: bool = False) -> None:
    """Add a problem for each slide that would get pseudo-labels from a model that never saw its modality.

    Without `every_slide`, only those that were looked at are checked.
    """
    if not (found.domain and found.study and found.cohort):
        return
    rows = _unannotated_in_use(found.study.settings, found.cohort, for_any_method)
    for row in track(rows, "Looking at unannotated slides", quiet=True):
        modality = modality_of(row.slide) if every_slide else found.modalities.get(row)
        with found.problems.catching(row.place):
            found.notes += found.domain.check_modality(row.slide, modality)


def _plan(found: Inspection, study: Study, cohort: Cohort) -> None:
    settings, notes = study.settings, found.notes
    all_read = not found.problems.found  # If not, a class may seem to be missing that is not.
    find_encoders(study, found.problems)
    try:
        device = Device.choose(settings.device)
        found.plan = make_plan(settings, cohort, device, _swarms(study, notes)) if all_read else None
    except InputError as error:
        found.problems.found.append(str(error))
    for name, amount in zip(settings.classes, found.plan.class_totals if found.plan else (), strict=False):
        if not amount and not (settings.swarms and METHODS[settings.method].takes_swarms):
            notes.append(f"No training slide has the class {name}, so the model cannot learn it.")


def _swarms(study: Study, notes: list[str]) -> list[SwarmFile]:
    settings, swarms = study.settings, swarms_of(study)
    if settings.swarms and not swarms:
        notes.append(f"Only the method auto uses the swarms, so {settings.method} does without them.")
    for swarm in swarms:
        swarm.require_fit(settings, Encoder.find(settings.encoder, False, study.folder))
    return swarms


def find_encoders(study: Study, problems: Problems) -> None:
    """Check that the study's encoders exist, without any download."""
    settings = study.settings
    if not settings.network.is_yolo:
        with problems.catching("network.encoder"):
            Encoder.find(settings.network.encoder, False, study.folder)
    if METHODS[settings.method].needs_frozen_encoder and settings.encoder != settings.network.encoder:
        with problems.catching("encoder"):
            Encoder.find(settings.encoder, False, study.folder)


def _refuse_copies(rows: list[Row], problems: Problems) -> None:
    test, train = ({row.slide: row for row in rows if row.split == split} for split in ("test", "train"))
    for slide, other in copies(list(test), list(train)):
        problems.add(
            test[slide].place,
            f"{test[slide].name} shows the same scan as {train[other].name} ({train[other].place}), "
            "which is in the train split. Remove one row.",
        )


def _with_copies(cohort: Cohort, notes: list[str]) -> Cohort:
    """Return the cohort with `copies` set: the annotated slides that another training case holds too."""
    annotated = {sample.row.slide: sample.row for sample in cohort.annotated}
    train = annotated | {row.slide: row for row in cohort.unannotated}
    pairs = [(train[slide], train[other]) for slide, other in copies(list(annotated), list(train))]
    pairs = [(row, other) for row, other in pairs if row.case != other.case]
    notes += [
        f"{row.name} shows the same scan as {other.name}, of another case. Neither case is used to validate."
        for row, other in pairs
        if row.name < other.name or other.slide not in annotated
    ]
    return replace(cohort, copies=pairs)


def _note_resolutions(study: Study, notes: list[str]) -> None:
    usual, working = float(np.median([row.slide.mpp for row in study.rows] or [1])), study.settings.mpp
    for row in study.rows:
        if not usual / MPP_FACTOR <= row.slide.mpp <= usual * MPP_FACTOR:
            notes.append(
                f"{row.name} has {row.slide.mpp:.3g} µm/px, far from the cohort's {usual:.3g}. "
                "If that is wrong, give its true resolution in the mpp column."
            )
    if coarse := [row.name for row in study.rows if row.slide.mpp > 1.5 * working]:
        notes.append(
            f"{agreeing(len(coarse), 'slide,', 'slides, such as')} {coarse[0]}, "
            f"{'is' if len(coarse) == 1 else 'are'} coarser than the working {working:g} µm/px, "
            "and will be enlarged."
        )
    if overridden := [row.name for row in study.rows if row.mpp_given]:
        notes.append(
            f"The mpp column, not the file, gives the resolution of "
            f"{agreeing(len(overridden), 'slide,', 'slides, such as')} {overridden[0]}."
        )


def _share_off_tissue(labels: Labels, tissue: Area, settings: Settings) -> float:
    on_tissue = TASKS[settings.task].labels.marks_on_tissue(labels, tissue, settings)
    return 1 - float(on_tissue.mean()) if on_tissue.size else 0


def study_for(out: Path, path: Path, overrides: Mapping[str, Any]) -> tuple[Study, Cohort]:
    """Return the checked study, with the settings of the run in `out`, if any, so its stages are reused."""
    kept = recall(out).get("settings", {})
    if overrides.get("preset", kept.get("preset")) != kept.get("preset"):
        kept = {}
    # An alias is the user's own text, in which a dot separates nothing.
    return checked(
        path, {key: value for key, value in kept.items() if not key.startswith("aliases.")} | {**overrides}
    )
