"""All that can be known to be wrong with a study before any long work, found in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.errors import InputError, Problems
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.progress import track
from fewslide.runs.cohort import Cohort
from fewslide.runs.plan import Plan, make_plan
from fewslide.runs.swarm_file import SwarmFile, swarms_of
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.duplicates import copies
from fewslide.slides.grid import Window
from fewslide.slides.likeness import glance
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.tissue import OVERVIEW_MPP, tissue_pixels
from fewslide.study.class_roles import catch_all_classes
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks.box_stitching import pixel_at_centres

MPP_FACTOR = 3
"""How far a slide's resolution may be from the cohort's median. A mix of 20x and 40x is within it."""
MAX_OFF_TISSUE = 2 / 3
TISSUE_SIDE = 512
DARKEST_BRIGHTFIELD = 40


@dataclass
class Inspection:
    """What could be read of a study. Each part is None where `problems` kept it from being made."""

    problems: Problems = field(default_factory=Problems)
    study: Study | None = None
    cohort: Cohort | None = None
    plan: Plan | None = None
    tissue: dict[Row, Area] = field(default_factory=dict)
    """A rough look at the tissue of each annotated slide."""


def checked(
    path: Path, overrides: Mapping[str, Any] | None = None, *, to_train: bool = True
) -> tuple[Study, Cohort]:
    """A study that is fit for work, or an InputError with all its problems.

    A few damaged slides that training can do without are no obstacle. The cohort lists them as `damaged`.
    """
    found = inspect(path, overrides, to_train=to_train)
    if found.problems.found:
        found.problems.raise_any()
    assert found.study and found.cohort
    found.cohort.refuse_much_damage()
    return found.study, found.cohort


def inspect(path: Path, overrides: Mapping[str, Any] | None = None, *, to_train: bool = True) -> Inspection:
    found = Inspection()
    problems = found.problems
    study = found.study = Study.gather(path, overrides, problems)
    if study is None:
        return found
    cohort = Cohort.gather(study, problems)
    _refuse_copies(study.rows, problems)
    if to_train:
        cohort = _with_copies(cohort, study.notes)
    _note_resolutions(study)
    for sample in track(cohort.annotated + cohort.test, "Looking at annotated slides", quiet=True):
        row = sample.row
        try:
            found.tissue[row] = rough_tissue(row, study.notes)
        except DamagedSlideError as error:
            problems.add(row.place, error, damage=row.is_spare)
            cohort = cohort.without(row, problems.damaged)
            continue
        if (share := _share_off_tissue(sample.labels, found.tissue[row], study.settings)) > MAX_OFF_TISSUE:
            study.notes.append(
                f"{row.name}: {share:.0%} of what is annotated lies on no tissue. The annotations may be "
                "shifted, or another slide's: see them with `fewslide check`."
            )
    found.cohort = cohort
    if to_train:
        _plan(found, study, cohort)
    return found


def _plan(found: Inspection, study: Study, cohort: Cohort) -> None:
    settings = study.settings
    all_read = not found.problems.found  # If not, a class may seem to be missing that is not.
    find_encoders(study, found.problems)
    try:
        device = Device.choose(settings.device)
        found.plan = make_plan(settings, cohort, device, _swarms(study)) if all_read else None
    except InputError as error:
        found.problems.found.append(str(error))
    for name, amount in zip(settings.classes, found.plan.class_totals if found.plan else (), strict=False):
        if not amount and not (settings.swarms and settings.method == "auto"):
            study.notes.append(f"No training slide has the class {name}, so the model cannot learn it.")


def _swarms(study: Study) -> list[SwarmFile]:
    settings, swarms = study.settings, swarms_of(study)
    if settings.swarms and not swarms:
        study.notes.append(f"Only the method auto uses the swarms, so {settings.method} does without them.")
    for swarm in swarms:
        swarm.require_fit(settings, Encoder.find(settings.encoder, False, study.folder))
    return swarms


def find_encoders(study: Study, problems: Problems) -> None:
    """Look up their names, without any download."""
    settings = study.settings
    if not settings.network.is_yolo:
        with problems.catching("network.encoder"):
            Encoder.find(settings.network.encoder, False, study.folder)
    if settings.method in ("auto", "swarm") and settings.encoder != settings.network.encoder:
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
    """The cohort, with the annotated slides that another training case holds a copy of."""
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


def _note_resolutions(study: Study) -> None:
    usual, working = float(np.median([row.slide.mpp for row in study.rows] or [1])), study.settings.mpp
    for row in study.rows:
        if not usual / MPP_FACTOR <= row.slide.mpp <= usual * MPP_FACTOR:
            study.notes.append(
                f"{row.name} has {row.slide.mpp:.3g} µm/px, far from the cohort's {usual:.3g}. "
                "If that is wrong, give its true resolution in the mpp column."
            )
    if coarse := [row.name for row in study.rows if row.slide.mpp > 1.5 * working]:
        study.notes.append(
            f"{len(coarse)} slides, such as {coarse[0]}, are coarser than the working {working:g} µm/px, "
            "and will be enlarged."
        )
    if overridden := [row.name for row in study.rows if row.mpp_given]:
        study.notes.append(
            f"The mpp column, not the file, gives the resolution of {len(overridden)} slides, "
            f"such as {overridden[0]}."
        )


def rough_tissue(row: Row, notes: list[str]) -> Area:
    slide = row.slide
    side = min(max(round(max(slide.size) * slide.mpp / OVERVIEW_MPP), 16), TISSUE_SIDE)
    picture, scale = glance(slide, side)
    if np.median(picture) < DARKEST_BRIGHTFIELD:
        notes.append(f"{row.name} is mostly dark. If it is fluorescence saved as RGB, remove its row.")
    return Area(tissue_pixels(picture, scale * slide.mpp), scale)


def _share_off_tissue(labels: Labels, tissue: Area, settings: Settings) -> float:
    """Of the boxes, or of the labelled area of those classes that cannot be glass."""
    if settings.task == "detect":
        on_tissue = pixel_at_centres(tissue.pixels, labels.boxes.centres / tissue.scale)
    else:
        skipped = [UNLABELLED, *catch_all_classes(settings.classes, settings.fill_class)]
        values = labels.area.read(tissue.scale, Window(0, 0, *tissue.pixels.shape[::-1]))
        on_tissue = tissue.pixels[~np.isin(values, skipped)]
    return 1 - float(on_tissue.mean()) if on_tissue.size else 0
