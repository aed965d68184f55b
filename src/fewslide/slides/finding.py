"""Listing a folder, and telling which files are slides and which hold a slide's pixels."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

FLAT_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
SLIDE_SUFFIXES = (
    *FLAT_SUFFIXES,
    *TIFF_SUFFIXES,
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm", ".czi", ".vsi"),
)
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
UNREAD_SLIDES = {suffix: advice for advice, suffixes in _CONVERSIONS.items() for suffix in suffixes.split()}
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
        parts = {part for path in files for part in _parts_beside(path)}
        walked |= {Path(os.path.realpath(each)) for each in map(companion_folder, files) if each}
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
    """Return the files of a type that is read, without GrandQC's masks. Of a DICOM series, the largest."""
    slides = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES]
    grandqc = {path.name + GRANDQC_ENDING for path in slides}
    largest = {(path.parent, _series_of(path) or path): path for path in sorted(slides, key=_size_and_name)}
    return sorted(path for path in largest.values() if path.name not in grandqc)


def why_unreadable(path: Path) -> str | None:
    """Return the cause and the way out if `path` is a dead link, or a kind of slide that no reader takes."""
    if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110 PTH114 Path's raise on some errors.
        return "a dead link. Mount the drive that it points to, or mend the link"
    if advice := UNREAD_SLIDES.get(path.suffix.lower()):
        return f"fewslide does not read {path.suffix.lower()} files: {advice}"
    return None


def is_unnamed_dicom(path: Path) -> bool:
    """Whether a file is DICOM, though it is named by a number or a UID and not .dcm."""
    has_other_type = path.suffix[1:].isalpha() and path.suffix.lower() != ".dicom"
    if has_other_type or path.name == "DICOMDIR" or not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def companion_folder(path: Path) -> Path | None:
    """Return the folder in which the format keeps its pixels, whether or not it is there."""
    name = {".mrxs": path.stem, ".vsi": f"_{path.stem}_"}.get(path.suffix.lower())
    return path.parent / name if name else None


def pixel_files(path: Path) -> list[Path]:
    """Return all files that make up a slide, in an order that does not change when it is moved or renamed."""
    if series := _series_of(path):
        members = _series_in(path.parent, path.parent.stat().st_mtime_ns).get(series, [])
        return sorted({path, *(file for file in members if _series_of(file) == series)}, key=_size_and_name)
    folder = companion_folder(path)
    inside = folder.rglob("[!.]*") if folder else ()
    pixels = [file for file in inside if file.suffix.lower() in (".dat", ".ets")]
    return [path, *sorted(pixels), *_parts_beside(path)]


def _parts_beside(path: Path) -> list[Path]:
    """Return the pictures that a Hamamatsu VMS or VMU index names."""
    if path.suffix.lower() not in (".vms", ".vmu") or not os.access(path, os.R_OK):
        return []
    named = {os.fsdecode(line.partition(b"=")[2].strip()) for line in path.read_bytes().splitlines()}
    files = (path.parent / name for name in named if Path(name).name == name)
    return sorted(filter(os.path.isfile, files))


def _size_and_name(path: Path) -> tuple[int, str]:
    return path.stat().st_size if os.path.isfile(path) else 0, path.name  # noqa: PTH113


@lru_cache(maxsize=256)
def _series_in(folder: Path, version: int) -> dict[str | None, list[Path]]:
    """Return a folder's files by their DICOM series. `version` only keys the cache."""
    series = defaultdict(list)
    for file in folder.glob("[!.]*"):
        series[_series_of(file)].append(file)
    return series


def _series_of(path: Path) -> str | None:
    is_dicom = path.suffix.lower() == ".dcm" and os.path.isfile(path)  # noqa: PTH113
    return _series_uid(path, path.stat().st_mtime_ns) if is_dicom else None


@lru_cache(maxsize=1 << 18)
def _series_uid(path: Path, version: int) -> str | None:
    import pydicom  # It is slow to import, and most cohorts hold no DICOM.

    try:
        with path.open("rb") as file:
            header = pydicom.filereader.read_partial(file, lambda tag, *_: tag > 0x0020000E)
        return str(header.SeriesInstanceUID)
    except Exception:  # A damaged file stands for itself, and is reported when it is opened.
        return None
