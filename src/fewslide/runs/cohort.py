"""A study's slides with their labels read, sorted by the part that each may play."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fewslide.annotations.box_formats import yolo_class_list
from fewslide.errors import InputError, Problems, listed
from fewslide.files import digest, file_digest
from fewslide.progress import say, track
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.grid import cover
from fewslide.study.labelling import Labelling
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample

T = TypeVar("T")
MAX_DAMAGED_SHARE = 0.1


@dataclass(frozen=True)
class Cohort:
    annotated: list[Sample]
    unannotated: list[Row]
    test: list[Sample]
    unverified_sites: list[str]
    """Sites with no labelled test slide, about which scores say nothing."""
    damaged: list[str] = field(default_factory=list)
    """A message for each slide that was left out because it cannot be read."""

    @classmethod
    def read(cls, study: Study) -> "Cohort":
        problems = Problems()
        cohort = cls.gather(study, problems)
        problems.raise_any()
        return cohort

    @classmethod
    def gather(cls, study: Study, problems: Problems) -> "Cohort":
        """The rows whose labels can be read. The faults of the others are added to `problems`."""
        task = TASKS[study.settings.task]
        annotated, unannotated, test = list[Sample](), list[Row](), list[Sample]()
        unscored = 0
        for row in track(study.rows, "Reading annotations", quiet=True):
            labels = None
            if row.annotations:
                try:
                    labels = task.read_labels(row, study.settings, study.notes)
                except InputError as error:
                    damage = isinstance(error, DamagedSlideError) and row.is_spare
                    problems.add(f"{row.place}: {row.annotations.name}", error, damage=damage)
                    continue
            if labels:
                (test if row.split == "test" else annotated).append(
                    Sample(row, labels, _key(row, study.settings))
                )
            elif row.split == "train":
                unannotated.append(row)
            else:
                unscored += 1
        if unscored:
            study.notes.append(f"{unscored} test slides have no labels, and were not used.")
        unverified = {row.site for row in study.rows} - {sample.row.site for sample in test}
        return cls(annotated, unannotated, test, sorted(unverified), list(problems.damaged))

    @property
    def left_out(self) -> list[str]:
        return [f"Left out: {message}" for message in self.damaged]

    def without(self, row: Row, damaged: Sequence[str]) -> "Cohort":
        annotated, test = ([s for s in samples if s.row != row] for samples in (self.annotated, self.test))
        unverified = {row.site, *self.unverified_sites} - {sample.row.site for sample in test}
        unannotated = [other for other in self.unannotated if other != row]
        return Cohort(annotated, unannotated, test, sorted(unverified), list(damaged))

    def refuse_much_damage(self) -> None:
        """Many unreadable slides mean a lost drive or a missing reader, and no model worth having."""
        readable = len(self.annotated) + len(self.unannotated) + len(self.test)
        if len(self.damaged) > max(MAX_DAMAGED_SHARE * (readable + len(self.damaged)), 1):
            raise InputError(
                f"{len(self.damaged)} slides cannot be read, which is too many to go on without. "
                f"Mend them, or remove their rows.\n{listed(self.damaged)}"
            )

    def raise_damage(self, outcome: str) -> None:
        """Call this once the results are written, so that the exit status tells of the slides left out."""
        if self.damaged:
            raise InputError(f"{listed(self.damaged)}\nThe work was finished without these slides. {outcome}")


def despite_damage(cohort: Cohort, work: Callable[[Cohort], T]) -> tuple[T, Cohort]:
    """What `work` gives, and the cohort that it had in the end.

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


def slide_key(row: Row) -> list[object]:
    return [row.slide.key, row.slide.mpp]


def _key(row: Row, settings: Settings) -> str:
    assert row.annotations
    listing = yolo_class_list(row.annotations) if row.annotations.suffix.lower() == ".txt" else None
    files = [file_digest(path) for path in (row.annotations, listing) if path]
    meaning = settings.model_dump(include={"task", "classes", "fill_class", "aliases", "point_size_um"})
    # Other settings count only once they are set, so that a new one does not redo the stages of old runs.
    meaning |= settings.model_dump(include=set(Labelling.model_fields), exclude_defaults=True)
    return digest([slide_key(row), files, meaning, row.corrected])


def by_case(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    cases: dict[str, list[Sample]] = {}
    for sample in samples:
        cases.setdefault(sample.row.case, []).append(sample)
    return cases


def amounts(samples: Sequence[Sample], settings: Settings) -> np.ndarray:
    """(C + 1,): how much of each class the samples hold, and then their labelled area in working pixels."""
    total = np.zeros(len(settings.classes) + 1)
    for sample in samples:
        view = sample.row.slide.at(settings.mpp)
        whole = [window._replace(width=512, height=512) for window in cover(view.size, 512)]
        total += TASKS[settings.task].census(sample.labels, view, whole, len(settings.classes)).sum(axis=0)
    total[-1] *= 512**2
    return total
