"""Building the rows of a slide table from a folder."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fewslide.annotations.class_masks import CLASS_PLACEHOLDER, class_masks
from fewslide.annotations.predictions import OwnPredictionError
from fewslide.errors import InputError
from fewslide.progress import track
from fewslide.slides.finding import why_unreadable
from fewslide.slides.formats import SLIDE_SUFFIXES
from fewslide.slides.slide import Slide
from fewslide.study.class_patterns import class_patterns
from fewslide.study.guessing import AnnotationSummary
from fewslide.study.layout import fill_from_paths
from fewslide.study.pairing import SlideIndex, pair, shape_files
from fewslide.study.project import EXPORTS, Entry, read_project
from fewslide.study.sorting import SortedFolder

_MAYBE_NOTES = (".txt", ".xml", ".json")
"""A scanner's notes have these types too. An unreadable annotation file of any other type must be mended."""


class Inventory:
    """The rows of a slide table for a folder, what their annotations hold, and the files that are not used.

    `slide_mpp` stands in where neither a file nor a project states a plausible resolution.
    """

    def __init__(self, folder: Path, project: Path | None, slide_mpp: float | None) -> None:
        self._folder, self._slide_mpp = folder, slide_mpp
        self.notes: list[str] = []
        self.faults: list[str] = []
        """The errors in annotation files that the rows name, which the user must mend."""
        self.contents = AnnotationSummary(folder)
        self.slide_mpps: list[float] = []
        found = SortedFolder(folder)
        self.unused = found.unused
        self._class_masks: dict[Path, list[Path]] = defaultdict(list)
        """The files that each path with `{class}` stands for."""
        entries = self._entries(found, project)
        files = [path for path in found.others if not (project and _belongs_to_project(path, folder))]
        self._candidates = self._pair(entries, files, found.masks)
        self._listed: dict[str, tuple[Path, dict[str, str]]] = {}
        self._used: set[Path] = set()
        for entry in track(entries, "Opening slides", quiet=True):
            self._add(entry)
        for files in self._candidates.values():
            self._mark_unused(files, "not used: named after a slide that is left out")
        self.unused.discard(self._used)  # A file that serves many images may have lost to another for some.
        self.rows = [row for _, row in self._listed.values()]
        if not self.rows:
            head = f"{project or folder} holds no usable slides ({', '.join(SLIDE_SUFFIXES)})."
            raise InputError("\n".join([head, *self.notes, *self.unused.notes()]))
        fill_from_paths(self.rows, self.notes)

    def _entries(self, found: SortedFolder, project: Path | None) -> list[Entry]:
        if not project:
            return [Entry(path) for path in found.slides if path not in self.unused.reasons]
        entries = read_project(project, found.slides, self.notes)
        self._mark_unused(
            [path for path in found.slides if not why_unreadable(path)], "not used: not in the project"
        )
        entries = [replace(entry, path=Path(os.path.normpath(entry.path))) for entry in entries]
        self.unused.discard(entry.path for entry in entries)
        return entries

    def _pair(self, entries: list[Entry], files: list[Path], masks: list[Path]) -> dict[Path, list[Path]]:
        """Return the annotation files that may be each slide's, the likeliest first."""
        index = SlideIndex(list(dict.fromkeys(entry.path for entry in entries)))
        patterns, taken = class_patterns(index, masks, self._folder)
        for mask, pattern in taken.items():
            self._class_masks[pattern].append(mask)
        if example := next(filter(_is_pattern, self._class_masks), None):
            self.notes.append(f"The masks' folders or names were taken for classes: {self._name(example)}.")
        shapes = shape_files(files, masks, index, self.unused)
        candidates, unpaired = pair(index, [*shapes, *(mask for mask in masks if mask not in taken)])
        self._mark_unused(unpaired, "not used: the name fits no slide, or several")
        for slide, more in patterns.items():
            candidates[slide] += more
        for entry in reversed(entries):
            candidates[entry.path][:0] = [entry.export] if entry.export else []
        return candidates

    def _mark_unused(self, files: Sequence[Path], reason: str) -> None:
        for file in files:
            for each in self._class_masks.get(file, [file]):
                self.unused.add(each, reason)

    def _name(self, path: Path) -> str:
        """Return a path for the table: relative if it is in or beside the folder, and else absolute."""
        near = path.is_relative_to(self._folder.parent)
        name = Path(os.path.relpath(path, self._folder) if near else path).as_posix()
        return f"./{name}" if name[0] in "=+-@~ " else name  # Neither a formula nor a home folder.

    def _add(self, entry: Entry) -> None:
        name = self._name(entry.path)
        try:
            slide = Slide.open(entry.path, 1.0)
        except InputError as error:
            self.unused.add(entry.path, f"left out: {error}")
            return
        if entry.size not in (None, slide.size):
            self.notes.append(
                f"{name} is left out at {entry.size} px, as the project has it: it is {slide.size}."
            )
            return
        own, stated = _plausible(entry.path, None), entry.mpp and _plausible(entry.path, entry.mpp)
        mpp = stated or own or (self._slide_mpp and Slide.open(entry.path, self._slide_mpp, "instead").mpp)
        path, row = self._listed.setdefault(slide.key, (entry.path, {"slide": name, "annotations": ""}))
        if path != entry.path:
            self.unused.add(entry.path, f"left out, as a copy of {row['slide']}")
        elif "mpp" not in row:
            given = mpp and not (own and math.isclose(mpp, own, rel_tol=0.01))
            row |= {"case": "", "site": "", "mpp": f"{mpp:g}" if given else "", "split": "", **entry.cells}
            self.slide_mpps.append(mpp or math.nan)
        for file in self._candidates.pop(entry.path, []):
            if row["annotations"]:
                self._mark_unused([file], "not used: the table gives the slide another annotation file")
            elif self._is_annotation(file, replace(slide, mpp=mpp or slide.mpp)):
                row["annotations"] = self._name(file)
                self._used.add(file)

    def _is_annotation(self, file: Path, slide: Slide) -> bool:
        if _is_pattern(file):
            self._add_class_masks(file)
            return True
        try:
            if self.contents.add(file, slide):
                return True
            self.unused.add(file, "not used: empty of annotations")
        except InputError as error:
            if file.suffix.lower() not in _MAYBE_NOTES and not isinstance(error, OwnPredictionError):
                self.faults.append(f"{self._name(file)} has a fault: {error}")
                return True
            self.unused.add(file, f"not used: {error}")
        return False

    def _add_class_masks(self, pattern: Path) -> None:
        own = set(self._class_masks[pattern])
        self.contents.add_class_masks(name for name, file in class_masks(pattern).items() if file in own)


def _is_pattern(path: Path) -> bool:
    return CLASS_PLACEHOLDER in str(path)


def _belongs_to_project(path: Path, folder: Path) -> bool:
    """Whether a file is one that QuPath keeps for a project, or that our script exported from it."""
    return path.parent.name == EXPORTS or (path.suffix == ".qpdata" and path.parent.parent == folder / "data")


def _plausible(path: Path, mpp: float | None) -> float | None:
    try:
        return Slide.open(path, mpp).mpp
    except InputError:
        return None
