"""Which annotation files may belong to which slide, by their names and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from fewslide.annotations.reading import ANNOTATION_SUFFIXES, MASK_SUFFIXES
from fewslide.errors import InputError
from fewslide.files import read_json
from fewslide.study.sorting import bare_stem, folded, stem_of

TCGA = re.compile(r"TCGA-(\w{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
"""A patient's barcode. Its group is the code of the site."""
_QUPATH_OWN = ("server.json", "summary.json", "classes.json")


def shape_files(folder: Path) -> list[Path]:
    """The files in `folder` and below whose type can hold shapes."""
    suffixes = set(ANNOTATION_SUFFIXES) - set(MASK_SUFFIXES)
    found = [
        path
        for top in (folder, *(path for path in folder.iterdir() if path.is_symlink()))
        for path in top.rglob("*")
        if path.suffix.lower() in suffixes and path.name not in ("classes.txt", *_QUPATH_OWN)
    ]
    visible = (path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))
    return sorted({path for path in visible if path.is_file()})


def pair(slides: Sequence[Path], files: Sequence[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each slide's candidates, the likeliest first, and the files that fit no slide or several."""
    named: dict[str, list[Path]] = defaultdict(list)
    for slide in slides:
        stem = stem_of(slide)
        short = stem.split(".")[0] if TCGA.match(stem) else stem  # The GDC adds a file id to a barcode.
        names = {folded(slide.name), stem, short}
        if slide.suffix.lower() == ".dcm":  # The files of a series have serial numbers for names.
            names.add(folded(slide.parent.name))
        for name in names:
            named[name].append(slide)
    slide_folders = {part for slide in slides for part in _folders(slide)}

    def owner(file: Path) -> Path | None:
        names = (folded(file.stem), stem_of(file), bare_stem(file))
        namesakes = next((named[name] for name in names if name in named), [])
        # A file in the folder of one hospital is not for the slide of that name at another.
        within = _folders(file) & slide_folders
        fitting = [slide for slide in namesakes if within <= _folders(slide)]
        beside = [slide for slide in fitting if slide.parent == file.parent]
        return (beside or fitting)[0] if len(beside or fitting) == 1 else None

    candidates: dict[Path, list[Path]] = defaultdict(list)
    unpaired = []
    for file in sorted(files, key=lambda file: ANNOTATION_SUFFIXES.index(file.suffix.lower())):
        owners = [owner(file)]
        if not any(owners):
            owners = [owner(file.with_name(f"{name}.json")) for name in _coco_images(file)]
        for slide in filter(None, owners):
            candidates[slide].append(file)
        if not any(owners):
            unpaired.append(file)
    return candidates, unpaired


def _folders(path: Path) -> set[str]:
    return set(map(folded, path.parent.parts))


def _coco_images(file: Path) -> list[str]:
    with suppress(InputError, LookupError, TypeError):
        if file.suffix.lower() == ".json":
            return [PureWindowsPath(image["file_name"]).name for image in read_json(file)["images"]]
    return []
