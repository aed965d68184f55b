"""Sorting a folder's files into slides, masks, annotations and what cannot be used."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from fewslide.annotations.formats import ANNOTATION_SUFFIXES, MASK_SUFFIXES
from fewslide.errors import InputError
from fewslide.progress import track
from fewslide.slides.finding import (
    GRANDQC_ENDING,
    UNREAD_SLIDES,
    list_files,
    slides_among,
    why_stray,
    why_unreadable,
)
from fewslide.slides.formats import SLIDE_SUFFIXES
from fewslide.slides.formats.flat import FLAT_SUFFIXES
from fewslide.slides.formats.tiff import TIFF_SUFFIXES
from fewslide.slides.writers import is_predicted_mask
from fewslide.study.appearance import has_one_band, is_picture_of, looks_like_mask
from fewslide.study.marks import is_marks_file
from fewslide.study.naming import SEPARATORS, bare_name, bare_stem, folded, stem_of, suggests_mask
from fewslide.study.unused import Unused

OUTPUTS = ".geojson", ".mask.ome.tif", ".overlay.jpg", ".rare.jpg", ".confidence.png", ".tissue.ome.tif"
GEOJSON, MASK, OVERLAY, GALLERY, CONFIDENCE, TISSUE = OUTPUTS
REGIONS, SHEET = ".regions.geojson", ".regions.jpg"
_PICTURES = (*FLAT_SUFFIXES, *TIFF_SUFFIXES)
_CONTAINERS = {
    **dict.fromkeys((".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz"), "packed. Unpack to use"),
    **dict.fromkeys(
        (".npy", ".npz", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mat", ".gif", ".pgm", ".pbm"),
        "of a type that is not read. Save images and masks as PNG or TIFF",
    ),
}
"""Types that may hold slides as well as annotations."""
_PREVIEW = r"(?:thumb(?:nail)?|macro|label|preview|overview(?:bf|fl)?|overlay|visuali[sz]ation|lowres)"
_PREVIEW_NAME = re.compile(rf"(.*?)[\s._-]*{_PREVIEW}(?:[\s._-]*image)?|{_PREVIEW}[\s._-]+(.*)")
_PREVIEW_FOLDER = re.compile(r"(?:thumb(?:nail)?|macro|preview|overview|overlay|visuali[sz]ation)s?$")
_FURTHER_CHANNEL = re.compile(r"(.*)_000[1-9]")
_UNFINISHED = (
    *(".part", ".partial", ".crdownload", ".download", ".filepart"),
    *(".tmp", ".bak", ".lnk", ".icloud"),
)


def slides_and_masks(folder: Path, notes: list[str]) -> tuple[list[Path], list[Path]]:
    """Return the slides and the masks in `folder` and below, and name what else looks like one in `notes`."""
    found = SortedFolder(folder)
    notes += found.unused.notes()
    return found.slides, found.masks


class SortedFolder:
    """The files in a folder and below, by what they are.

    `slides` includes dead links and kinds that are not read, so that a command can fail on them.
    They are in `unused` too. `others` are neither slides nor masks, and may be annotations.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.unused = Unused(folder)
        skipped: dict[Path, str] = {}
        files = [path for path in list_files(folder, skipped) if not is_marks_file(path)]
        for path, reason in skipped.items():
            self.unused.add(path, f"left out: {reason}")
        self._exclude_outputs(files)
        pictures = [path for path in slides_among(files) if path not in self.unused.reasons]
        unread = [path for path in files if path.suffix.lower() in UNREAD_SLIDES]
        masks = self._masks(pictures, unread)
        slides = self._without_previews([path for path in [*pictures, *unread] if path not in masks])
        for path in [*slides, *masks]:
            if cause := why_unreadable(path):
                self.unused.add(path, f"left out: {cause}")
        converted = {stem_of(path): path for path in slides if path not in self.unused.reasons}
        self.slides = sorted(
            path
            for path in slides
            if path.suffix.lower() not in UNREAD_SLIDES or stem_of(path) not in converted
        )
        self.masks = sorted(path for path in masks if path not in self.unused.reasons)
        others = (path for path in files if path.suffix.lower() not in (*SLIDE_SUFFIXES, *UNREAD_SLIDES))
        self.others = [path for path in others if not self._exclude_unreadable(path)]

    def _exclude_outputs(self, files: list[Path]) -> None:
        """Mark as unused the pictures that fewslide, GrandQC and QuPath write."""
        grandqc = {path.name + GRANDQC_ENDING for path in files if path.suffix.lower() in SLIDE_SUFFIXES}
        for path in files:
            if path.name in grandqc:
                self.unused.add(
                    path,
                    "taken for GrandQC's mask of artefacts. Name a mask of classes as a_mask.png for a.svs",
                )
            elif path.name.endswith((OVERLAY, GALLERY, CONFIDENCE, SHEET)) or _is_output_mask(path):
                self.unused.add(path, "not used: written by fewslide")
            elif path.name == "thumbnail.jpg" and path.parent.name.isdigit():
                self.unused.add(path, "not used: a QuPath project's thumbnail")

    def _masks(self, pictures: list[Path], unread: list[Path]) -> set[Path]:
        """Return the pictures whose name, folder or single band suggests a mask, and whose pixels agree."""
        candidates = [path for path in pictures if path.suffix.lower() in MASK_SUFFIXES]
        suggested = {path for path in candidates if suggests_mask(path.relative_to(self._folder))}
        stems = Counter(stem_of(path) for path in [*pictures, *unread] if path not in suggested)
        masks, namesakes = set(), set()
        for path in track(candidates, "Looking for masks", quiet=True):
            stem = stem_of(path)
            if path in suggested:
                looks = looks_like_mask(path)
                if looks or (looks is None and bare_stem(path) in stems):
                    masks.add(path)
            elif has_one_band(path) or any(stem[: gap.start()] in stems for gap in SEPARATORS.finditer(stem)):
                masks |= {path} if looks_like_mask(path) else set()
            elif stems[stem] > 1 and looks_like_mask(path):
                namesakes.add(path)
        # Namesakes that all look like masks have no slide among them to belong to.
        alike = Counter(map(stem_of, namesakes | (masks - suggested)))
        return masks | {path for path in namesakes if alike[stem_of(path)] < stems[stem_of(path)]}

    def _without_previews(self, slides: list[Path]) -> list[Path]:
        scans: dict[str, list[Path]] = defaultdict(list)
        for path in slides:
            if not self._is_in_preview_folder(path):
                scans[stem_of(path)].append(path)
        whole = [path for path in slides if path.suffix.lower() not in FLAT_SUFFIXES]
        beside = {(path.parent, stem_of(path)): path for path in whole}
        elsewhere = {stem_of(path): path for path in whole}
        folders = {path.parent for path in whole if not _PREVIEW_NAME.fullmatch(stem_of(path))}

        def is_preview(path: Path) -> bool:
            stem = stem_of(path)
            if named := _PREVIEW_NAME.fullmatch(stem):
                owner = named[1] or named[2]
                return stem_of(Path(owner)) in scans if owner else path.parent in folders
            if self._is_in_preview_folder(path):
                return stem in scans
            if path.suffix.lower() not in FLAT_SUFFIXES or stem not in elsewhere:
                return False
            scan = beside.get((path.parent, stem))
            is_scanners = scan is not None and scan.suffix.lower() not in TIFF_SUFFIXES
            return is_scanners or is_picture_of(path, scan or elsewhere[stem])

        for path in slides:
            channel = _FURTHER_CHANNEL.fullmatch(stem_of(path))
            if path.suffix.lower() in _PICTURES and is_preview(path):
                self.unused.add(path, "left out: named after a slide, and taken for its preview")
            elif channel and bare_name(path.parent.name) in ("tr", "ts") and f"{channel[1]}_0000" in scans:
                self.unused.add(path, "left out: a further channel in nnU-Net's layout. Save one RGB picture")
        return [path for path in slides if path not in self.unused.reasons]

    def _is_in_preview_folder(self, path: Path) -> bool:
        return any(_PREVIEW_FOLDER.search(folded(part)) for part in path.relative_to(self._folder).parts[:-1])

    def _exclude_unreadable(self, path: Path) -> bool:
        """Mark as unused a file that may hold or lead to slides, and return whether it was one."""
        suffix = path.suffix.lower()
        if suffix in ANNOTATION_SUFFIXES:
            return path in self.unused.reasons
        if container := _CONTAINERS.get(Path(path.stem).suffix.lower() + suffix) or _CONTAINERS.get(suffix):
            self.unused.add(path, f"not used: {container}")
        elif cause := why_unreadable(path) or why_stray(path):
            self.unused.add(path, f"left out: {cause}")
        elif Path(path.stem).suffix.lower() in SLIDE_SUFFIXES and suffix in _UNFINISHED:
            self.unused.add(path, "left out: an unfinished download, a backup or a shortcut")
        return path in self.unused.reasons


def _is_output_mask(path: Path) -> bool:
    """Whether a file is a mask that `predict` wrote. A user's own may be named alike."""
    with suppress(InputError):
        return path.name.endswith((MASK, TISSUE)) and is_predicted_mask(path)
    return False
