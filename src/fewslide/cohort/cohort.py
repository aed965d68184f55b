"""A study's slides with their labels read, sorted by the part that each may play."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewslide.annotations.class_masks import class_masks
from fewslide.annotations.formats import class_list_of
from fewslide.annotations.marks import Mark
from fewslide.annotations.mask_values import inferred_aliases
from fewslide.cohort.marked import marks_by_row
from fewslide.errors import InputError, Problems, agreeing, listed, located
from fewslide.files import digest
from fewslide.progress import say, track
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.grid import cover
from fewslide.slides.writers import PREDICTION_MARK
from fewslide.study.labelling import Labelling
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample

MAX_DAMAGED_SHARE = 0.1
COUNTING_WINDOW = 512
"""`amounts` gives areas in squares of this many working pixels."""


@dataclass(frozen=True)
class Cohort:
    annotated: list[Sample]
    unannotated: list[Row]
    test: list[Sample]
    unverified_sites: list[str]
    """Sites with no labelled test slide, about which scores say nothing."""
    damaged: list[str] = field(default_factory=list)
    """A message for each slide that was left out because it cannot be read."""
    unscored: list[str] = field(default_factory=list)
    """A message for each test slide that was left out because its labels are a model's."""
    copies: list[tuple[Row, Row]] = field(default_factory=list)
    """An annotated train row, and a train row of another case that shows the same scan."""
    notes: tuple[str, ...] = ()
    """What the user should know about the annotations."""
    seen: frozenset[str] = frozenset()
    """The annotated cases that taught the model from which training continues."""

    @classmethod
    def read(cls, study: Study) -> Cohort:
        problems = Problems()
        cohort = cls.gather(study, problems)
        problems.raise_any()
        return cohort

    @classmethod
    def gather(cls, study: Study, problems: Problems) -> Cohort:
        """Read every row whose labels can be read, and add the faults of the others to `problems`."""
        notes: list[str] = []
        with problems.catching("The masks"):
            study = _with_inferred_aliases(study, notes)
        marks = marks_by_row(study, problems, notes)
        annotated, unannotated, test = list[Sample](), list[Row](), list[Sample]()
        unlabelled, unscored = 0, []
        for row in track(study.rows, "Reading annotations", quiet=True):
            try:
                sample = _read_sample(row, marks.get(row, []), study, notes)
            except InputError as error:
                damage = isinstance(error.__cause__, DamagedSlideError) and row.is_spare and row not in marks
                problems.add(row.place, error, damage=damage)
                continue
            if row.split == "train":
                if sample:
                    annotated.append(sample)
                else:
                    unannotated.append(row)
            elif not sample:
                unlabelled += 1
            elif sample.from_model:
                unscored.append(
                    f"{row.name} is not scored: its labels began as fewslide's predictions, and even once "
                    "corrected they flatter a model. Annotate test slides from scratch."
                )
            else:
                test.append(sample)
        notes.extend(unscored)
        if unlabelled:
            unused = agreeing(
                unlabelled, "test slide has no labels, and was", "test slides have no labels, and were"
            )
            notes.append(f"{unused} not used.")
        unverified = {row.site for row in study.rows} - {sample.row.site for sample in test}
        return cls(
            annotated,
            unannotated,
            test,
            sorted(unverified),
            list(problems.damaged),
            unscored,
            notes=tuple(notes),
        )

    def unfit_to_score(self) -> set[str]:
        """Return the annotated cases whose scores would be too high if they were held out."""
        copied = {row.case for pair in self.copies for row in pair}
        return copied | self.seen | {sample.row.case for sample in self.annotated if sample.from_model}

    @property
    def left_out(self) -> list[str]:
        return [f"Left out: {message}" for message in self.damaged]

    def without(self, row: Row, damaged: Sequence[str]) -> Cohort:
        annotated, test = ([s for s in samples if s.row != row] for samples in (self.annotated, self.test))
        unverified = {row.site, *self.unverified_sites} - {sample.row.site for sample in test}
        unannotated = [other for other in self.unannotated if other != row]
        return replace(
            self,
            annotated=annotated,
            unannotated=unannotated,
            test=test,
            unverified_sites=sorted(unverified),
            damaged=list(damaged),
        )

    def refuse_much_damage(self) -> None:
        """Raise if many slides are unreadable, which points to a lost drive or a missing reader."""
        readable = len(self.annotated) + len(self.unannotated) + len(self.test)
        if len(self.damaged) > max(MAX_DAMAGED_SHARE * (readable + len(self.damaged)), 1):
            raise InputError(
                f"{len(self.damaged)} slides cannot be read, which is too many to go on without. "
                f"Mend them, or remove their rows.\n{listed(self.damaged)}"
            )

    def raise_damage(self, outcome: str) -> None:
        """Raise if slides were left out, to set the exit status. Call it once the results are written."""
        if self.damaged:
            raise InputError(f"{listed(self.damaged)}\nThe work was finished without these slides. {outcome}")


def despite_damage[T](cohort: Cohort, work: Callable[[Cohort], T]) -> tuple[T, Cohort]:
    """Run `work`, and return its result and the cohort without the slides that proved unreadable.

    Whenever an unannotated or test slide proves unreadable, `work` starts again without it. Finished stages
    make that cheap, and a resumed run takes the same course.
    """
    while True:
        try:
            return work(cohort), cohort
        except DamagedSlideError as error:
            spare = [*cohort.unannotated, *(sample.row for sample in cohort.test)]
            row = next((row for row in spare if row.slide == error.slide), None)
            if row is None:
                raise
            say(f"Going on without {row.name}, which cannot be read.")
            cohort = cohort.without(row, [*cohort.damaged, f"{row.place}: {error}"])
            cohort.refuse_much_damage()


def slide_key(row: Row) -> tuple[str, float]:
    return row.slide.key, row.slide.mpp


def _with_inferred_aliases(study: Study, notes: list[str]) -> Study:
    """Return the study with the aliases that can be inferred from all its masks together."""
    settings, paths = study.settings, [row.annotations for row in study.rows if row.annotations]
    added = study.marks.added_classes() if study.marks else []
    # What a mask's values mean depends on the number of classes, which the viewer must not change.
    own = settings.model_copy(update={"classes": [name for name in settings.classes if name not in added]})
    if added and paths:
        notes.append(
            f"The viewer added to the classes: {', '.join(added)}. Where the annotation files are complete, "
            "they count as complete for these too, so mark them there."
        )
    aliases = inferred_aliases(
        paths, TASKS[settings.task].labels.mask_conventions(own if own.classes else settings)
    )
    if aliases:
        meanings = ", ".join(f"{value} for {name}" for value, name in aliases.items())
        notes.append(f"The masks' values were taken to be {meanings}. Aliases can say otherwise.")
    return replace(study, settings=settings.model_copy(update={"aliases": settings.aliases | aliases}))


def _read_sample(row: Row, marks: Sequence[Mark], study: Study, notes: list[str]) -> Sample | None:
    """Return the row with its labels, or None if it has none."""
    settings, part = study.settings, TASKS[study.settings.task].labels
    labels, masks, files = None, dict[str, Path](), list[_FileSummary]()
    if row.annotations:
        with located(row.annotations.name):
            labels = part.read_labels(row, settings, notes)
            if labels and row.slide.reader.has_rotation_tag:
                raise InputError(
                    f"{row.name} has a rotation tag, which some annotation tools follow and others do not. "
                    "Save it upright, without the tag, and check its annotations."
                )
    if labels and row.annotations:
        masks = class_masks(row.annotations)
        paths = (*(masks.values() or [row.annotations]), class_list_of(row.annotations))
        files = [_summary(path, path.stat().st_mtime_ns) for path in paths if path]
    if marks and study.marks:
        with located(study.marks.path(row.slide).name):
            labels = part.with_marks(labels, marks, row, settings, notes)
    if not labels:
        return None
    meaning = settings.model_dump(include={"task", "classes", *Labelling.model_fields})
    inputs = [
        slide_key(row),
        [file.digest for file in files],
        list(masks),
        meaning,
        row.corrected,
        row.complete,
    ]
    if marks or labels.strokes:  # The working resolution gives a stroke its usual width.
        inputs += [settings.mpp, [(mark.name, mark.geometry.wkb_hex, mark.width_px) for mark in marks]]
    from_model = bool(files) and files[0].has_predictions
    return Sample(
        row, labels, digest(inputs), catch_all=tuple(part.classes_on_glass(settings)), from_model=from_model
    )


class _FileSummary(NamedTuple):
    digest: str
    has_predictions: bool


@lru_cache(maxsize=64)
def _summary(path: Path, mtime_ns: int) -> _FileSummary:
    """Return a file's hash and whether it holds predictions. `mtime_ns` only keys the cache."""
    data = path.read_bytes()
    return _FileSummary(hashlib.sha256(data).hexdigest(), PREDICTION_MARK.encode() in data)


def by_case(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    cases: dict[str, list[Sample]] = {}
    for sample in samples:
        cases.setdefault(sample.row.case, []).append(sample)
    return cases


def amounts(samples: Sequence[Sample], settings: Settings) -> np.ndarray:
    """Return (C + 1,): the samples' amount of each class, then their labelled area in working pixels."""
    total = np.zeros(len(settings.classes) + 1)
    for sample in samples:
        view = sample.row.slide.at(settings.mpp)
        whole = [
            window._replace(width=COUNTING_WINDOW, height=COUNTING_WINDOW)
            for window in cover(view.size, COUNTING_WINDOW)
        ]
        counts = TASKS[settings.task].labels.class_counts(sample.labels, view, whole, len(settings.classes))
        total += counts.sum(axis=0)
    total[-1] *= COUNTING_WINDOW**2
    return total
