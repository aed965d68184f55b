"""Which files are slides, and which other files hold a slide's pixels."""

import os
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


def slide_files(folder: Path) -> list[Path]:
    """Each slide in `folder` and below, once. A DICOM series is given as its largest file."""
    slides: list[Path] = []
    top = folder.resolve()
    walked = {top}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        files = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES]
        parts = {part for path in files for part in _parts_beside(path)}
        walked |= {companion.resolve() for companion in map(companion_folder, files) if companion}
        files = [path for path in files if path not in parts and not path.name.endswith(GRANDQC_ENDING)]
        largest = {_series_of(path) or path: path for path in sorted(files, key=_size_and_name)}
        slides += largest.values()
        visible = sorted(Path(parent, name) for name in subfolders if not name.startswith("."))
        subfolders.clear()
        for below in visible:
            real = below.resolve()
            reached_anyway = below.is_symlink() and real.is_relative_to(top)
            if real not in walked and not reached_anyway:
                walked.add(real)
                subfolders.append(below.name)
    return sorted(slides)


def companion_folder(path: Path) -> Path | None:
    """Where the format keeps its pixels, whether or not that folder is there."""
    name = {".mrxs": path.stem, ".vsi": f"_{path.stem}_"}.get(path.suffix.lower())
    return path.parent / name if name else None


def pixel_files(path: Path) -> list[Path]:
    """All files that make up a slide, in an order that does not change when it is moved or renamed."""
    if series := _series_of(path):
        siblings = (file for file in path.parent.iterdir() if not file.name.startswith("."))
        return sorted((file for file in siblings if _series_of(file) == series), key=_size_and_name)
    folder = companion_folder(path)
    inside = folder.rglob("[!.]*") if folder else ()
    pixels = [file for file in inside if file.suffix.lower() in (".dat", ".ets")]
    return [path, *sorted(pixels), *_parts_beside(path)]


def _parts_beside(path: Path) -> list[Path]:
    """The pictures that a Hamamatsu VMS or VMU index names."""
    if path.suffix.lower() not in (".vms", ".vmu") or not path.is_file():
        return []
    named = {line.partition(b"=")[2].strip() for line in path.read_bytes().splitlines()}
    return sorted(file for file in path.parent.iterdir() if os.fsencode(file.name) in named)


def _size_and_name(path: Path) -> tuple[int, str]:
    return path.stat().st_size if path.is_file() else 0, path.name


def _series_of(path: Path) -> str | None:
    is_dicom = path.suffix.lower() == ".dcm" and path.is_file()
    return _series_uid(path, path.stat().st_mtime_ns) if is_dicom else None


@lru_cache(maxsize=1 << 16)
def _series_uid(path: Path, version: int) -> str | None:
    import pydicom  # It is slow to import, and most cohorts hold no DICOM.

    try:
        with path.open("rb") as file:
            header = pydicom.filereader.read_partial(file, lambda tag, *_: tag > 0x0020000E)
        return str(header.SeriesInstanceUID)
    except Exception:  # A damaged file stands for itself, and is reported when it is opened.
        return None
