"""From a lab's folder, as it is, to the rows of a slide table."""

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fewslide.annotations.predictions import OwnPredictionError
from fewslide.errors import InputError
from fewslide.progress import track
from fewslide.slides.finding import FLAT_SUFFIXES, SLIDE_SUFFIXES
from fewslide.slides.slide import Slide
from fewslide.study.guessing import Contents
from fewslide.study.pairing import TCGA, pair, shape_files
from fewslide.study.project import EXPORTS, Entry, read_project
from fewslide.study.sorting import folded, slides_and_masks, stem_of

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_NO_SITE = re.compile(
    r"\.\.|(slide|image|img|scan|wsi|annotation|label)s?|data|raw|(un)?(annotated|labell?ed)"
    r"|(train|test)(ing)?|val(id(ation)?)?"
)
_BESIDE_A_SLIDE = re.compile(r"[\s._-]*(thumb(nail)?|macro|label|preview|overview)$")


class Inventory:
    """`slide_mpp` stands in where neither a file nor a project states a plausible resolution."""

    def __init__(self, folder: Path, project: Path | None, slide_mpp: float | None) -> None:
        self._folder, self._slide_mpp = folder, slide_mpp
        self.notes: list[str] = []
        self.contents = Contents()
        self.slide_mpps: list[float] = []
        slides, masks = slides_and_masks(folder, self.notes)
        entries = read_project(project, slides, self.notes) if project else list(map(Entry, slides))
        entries = [replace(entry, path=Path(os.path.normpath(entry.path))) for entry in entries]
        entries = entries if project else self._without_previews(entries)
        files = [path for path in shape_files(folder) if path.parent.name != EXPORTS or not project]
        self._candidates, unpaired = pair(list(dict.fromkeys(e.path for e in entries)), [*files, *masks])
        for entry in reversed(entries):
            self._candidates.setdefault(entry.path, [])[:0] = [entry.export] if entry.export else []
        self._listed: dict[str, tuple[Path, dict[str, str]]] = {}
        for entry in track(entries, "Opening slides", quiet=True):
            self._add(entry)
        self.rows = [row for _, row in self._listed.values()]
        if not self.rows:
            found = "".join(f"\n{note}" for note in self.notes)
            raise InputError(
                f"{project or folder} holds no usable slides ({', '.join(SLIDE_SUFFIXES)}).{found}"
            )
        self._name_some("files fit no slide by their name, or several, and are not used", unpaired)
        self._fill_from_paths()

    def _name(self, path: Path) -> str:
        """As the table gives it. A slide on another branch of the file system keeps its whole path."""
        near = path.is_relative_to(self._folder.parent)
        name = Path(os.path.relpath(path, self._folder) if near else path).as_posix()
        return f"./{name}" if name[0] in "=+-@~ " else name  # Neither a formula nor a home folder.

    def _name_some(self, what: str, paths: Sequence[Path]) -> None:
        if paths:
            names = ", ".join(map(self._name, paths[:5])) + ", ..." * (len(paths) > 5)
            self.notes.append(f"{len(paths)} {what}: {names}")

    def _without_previews(self, entries: list[Entry]) -> list[Entry]:
        flat = [entry.path for entry in entries if entry.path.suffix.lower() in FLAT_SUFFIXES]
        scans = {stem_of(entry.path) for entry in entries if entry.path.suffix.lower() not in FLAT_SUFFIXES}
        previews = {path for path in flat if stem_of(Path(_BESIDE_A_SLIDE.sub("", stem_of(path)))) in scans}
        self._name_some("pictures are named after a slide, and were taken for previews", sorted(previews))
        return [entry for entry in entries if entry.path not in previews]

    def _add(self, entry: Entry) -> None:
        name = self._name(entry.path)
        try:
            slide = Slide.open(entry.path, 1.0)
        except InputError as error:
            self.notes.append(f"{name} is left out: {error}")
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
            self.notes.append(f"{name} is left out, as a copy of {row['slide']}.")
        elif "mpp" not in row:
            given = mpp and not (own and math.isclose(mpp, own, rel_tol=0.01))
            row |= {"case": "", "site": "", "mpp": f"{mpp:g}" if given else "", "split": "", **entry.cells}
            self.slide_mpps.append(mpp or math.nan)
        for file in self._candidates.pop(entry.path, []):
            if row["annotations"]:
                self.notes.append(f"{self._name(file)} is not used, since {name} has {row['annotations']}.")
            elif self._is_annotation(file, replace(slide, mpp=mpp or slide.mpp)):
                row["annotations"] = self._name(file)

    def _is_annotation(self, file: Path, slide: Slide) -> bool:
        try:
            return self.contents.add(file, slide)
        except InputError as error:
            # A scanner's notes may be text, XML or JSON too. A faulty file of any other type must be mended.
            certain = file.suffix.lower() not in (".txt", ".xml", ".json") and not isinstance(
                error, OwnPredictionError
            )
            self.notes.append(f"{self._name(file)} {'has a fault' if certain else 'is not used'}: {error}")
            return certain

    def _fill_from_paths(self) -> None:
        folders = [Path(row["slide"]).parent.parts for row in self.rows]
        slides_in = Counter(folders)
        # A DICOM series has a folder to itself, which names the slide.
        own = {p for row, p in zip(self.rows, folders, strict=True) if row["slide"].lower().endswith(".dcm")}
        sites = _sites([parts[:-1] if parts in own and slides_in[parts] == 1 else parts for parts in folders])
        for row, parts, site in zip(self.rows, folders, sites, strict=True):
            barcode = TCGA.search(Path(row["slide"]).name) or TCGA.search(row["slide"])
            split = next((_SPLITS[folded(part)] for part in parts if folded(part) in _SPLITS), "train")
            row["split"] = row["split"] or split
            row["case"] = row["case"] or (barcode[0].upper() if barcode else "")
            row["site"] = row["site"] or site or (f"TSS-{barcode[1].upper()}" if barcode else "")
        if any(sites):
            self.notes.append(f"Folders were taken for sites: {', '.join(sorted(set(filter(None, sites))))}.")


def _plausible(path: Path, mpp: float | None) -> float | None:
    try:
        return Slide.open(path, mpp).mpp
    except InputError:
        return None


def _sites(folders: Sequence[Sequence[str]]) -> list[str]:
    """The first folder in which the slides' paths differ, unless there is about one for each slide."""
    names = [[part for part in parts if not _NO_SITE.fullmatch(folded(part))] for parts in folders]
    for depth in range(max(map(len, names))):
        sites = [parts[depth] if depth < len(parts) else "" for parts in names]
        if len(set(sites)) > max(len(sites) / 3, 8) or any(map(TCGA.search, sites)):
            break
        if len(set(sites)) > 1:
            return sites
    return [""] * len(folders)
