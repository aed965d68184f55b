"""Listing a folder, and telling which files are slides and which hold a slide's pixels."""

import os
from collections.abc import Iterable
from pathlib import Path

from fewslide.slides.formats import SLIDE_FORMATS, SLIDE_SUFFIXES, format_of
from fewslide.slides.formats.base import size_and_name

GRANDQC_ENDING = "_mask.png"
_FOLDER_SUFFIXES = (".zarr", ".n5")
"""Formats in which one slide is a folder."""
_CONVERSIONS = {
    "export it from the scanner's software as a pyramidal RGB TIFF, SVS or DICOM": (
        ".isyntax .i2syntax .kfb .sdpc .avs .mds .mdsx .tmap .ibl .tron .zyp .dmetrix .rts .sws .zif .szi"
    ),
    "open it in QuPath, and export it as an RGB OME-TIFF": (
        ".nd2 .lif .lof .xlef .oib .oif .oir .lsm .zvi .ims .im3 .afi .ndpis .zarr .n5"
    ),
    "save it as TIFF or PNG": ".heic .heif .avif .jxl .jxr .j2k .jpx .jpf .jfif .ppm .psd .psb .dng",
}
UNREAD_SLIDES = {
    suffix: advice
    for advice, suffixes in _CONVERSIONS.items()
    for suffix in suffixes.split()
    if suffix not in SLIDE_SUFFIXES
}
"""Kinds of slide that no reader takes, each with the way to convert it."""
_SYSTEM_FOLDERS = ("$recycle.bin", "#recycle", "#snapshot", "@eadir", "__macosx")


def list_files(folder: Path, skipped: dict[Path, str]) -> list[Path]:
    """Return the files and dead links in `folder` and below, apart from hidden ones and parts of slides.

    Links are followed, and each folder is listed once. Those left out are put in `skipped`, with the reason.
    """

    def cannot_list(error: OSError) -> None:
        skipped[Path(error.filename)] = f"the folder cannot be listed ({error.strerror})"

    found: list[Path] = []
    top = folder.resolve()
    walked = {top}
    for parent, subfolders, names in os.walk(folder, onerror=cannot_list, followlinks=True):
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        parts = {part for path in files for part in format_of(path).parts_beside(path)}
        pixel_folders = (format_of(path).pixel_folder(path) for path in files)
        walked |= {Path(os.path.realpath(each)) for each in pixel_folders if each}
        found += [path for path in files if path not in parts]
        visible = sorted(Path(parent, name) for name in subfolders if not name.startswith("."))
        subfolders.clear()
        for below in visible:
            real = below.resolve()
            reached_anyway = below.is_symlink() and real.is_relative_to(top) and _is_visible(real, top)
            if below.suffix.lower() in _FOLDER_SUFFIXES:
                found.append(below)
            elif below.name.casefold() in _SYSTEM_FOLDERS:
                skipped[below] = "a system's folder of deleted files or thumbnails"
            elif real not in walked and not reached_anyway:
                walked.add(real)
                subfolders.append(below.name)
    return sorted(found)


def _is_visible(path: Path, top: Path) -> bool:
    return not any(part.startswith(".") for part in path.relative_to(top).parts)


def slide_files(folder: Path) -> list[Path]:
    """Return each file in `folder` and below that has the type of a slide. See `slides_among`."""
    return slides_among(list_files(folder, {}))


def slides_among(files: Iterable[Path]) -> list[Path]:
    """Return the files with a slide's suffix: one for each DICOM series, and none of GrandQC's masks."""
    slides = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES]
    grandqc = {path.name + GRANDQC_ENDING for path in slides}
    slides.sort(key=size_and_name)
    largest = {(path.parent, format_of(path).series(path) or path): path for path in slides}
    return sorted(path for path in largest.values() if path.name not in grandqc)


def why_unreadable(path: Path) -> str | None:
    """Return the cause and the way out if `path` is a dead link, or a kind of slide that no reader takes."""
    if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110 PTH114 Path's raise on some errors.
        return "a dead link. Mount the drive that it points to, or mend the link"
    if advice := UNREAD_SLIDES.get(path.suffix.lower()):
        return f"fewslide does not read {path.suffix.lower()} files: {advice}"
    return None


def why_stray(path: Path) -> str | None:
    """Return what is amiss if a file that no slide claims is a part of a slide."""
    return next(filter(None, (each.why_stray(path) for each in SLIDE_FORMATS.values())), None)


def pixel_files(path: Path) -> list[Path]:
    """Return all files that make up a slide."""
    return format_of(path).pixel_files(path)
