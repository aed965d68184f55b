"""Pairing annotation files with slides, by their names and folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from fewslide.annotations.formats import ANNOTATION_SUFFIXES, MASK_SUFFIXES
from fewslide.annotations.reading import listed_images
from fewslide.slides.finding import why_unreadable
from fewslide.study.cases import TCGA
from fewslide.study.mask_classes import NAME_LISTS
from fewslide.study.naming import bare_name, bare_stem, folded, is_named_by_folder, stem_of, suggests_mask
from fewslide.study.unused import Unused

_UNREAD = (
    *(".geojsonl", ".ndjson", ".wkt", ".wkb", ".shp", ".gpkg", ".roi", ".mld", ".anno", ".ano", ".itn"),
    ".sqlite",
)
_MAYBE_UNREAD = (
    *(".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".h5", ".hdf5", ".pkl", ".db", ".svg", ".xcf", ".yaml"),
)
_NO_SHAPES = ("server.json", "summary.json", "classes.json", "notes.json", "stage.json", *NAME_LISTS)
"""QuPath's and fewslide's own files, and lists of classes."""
_OF_OBJECTS = re.compile(r"segmentationobject|(?<![a-z])inst(ances?)?(?![a-z])")


class SlideIndex:
    """Looks up a slide by its name and folder."""

    def __init__(self, slides: Sequence[Path]) -> None:
        self._folders = {slide: _folders(slide.parent) for slide in slides}
        self.folder_names = frozenset[str]().union(*self._folders.values())
        """The folders that hold slides, as `bare_name` gives them."""
        self._named: dict[str, dict[Path | str | None, list[Path]]] = {}
        """For each name: its slides by their parent, by each of their folders' names, and all under None."""
        self._found: dict[tuple[str, frozenset[str]], Path | None] = {}
        self._in_folder: dict[Path, list[Path]] = defaultdict(list)
        for slide in slides:
            self._in_folder[slide.parent].append(slide)
            self._add(slide, {folded(slide.name), stem_of(slide)})
        own = set(self._named)
        for slide in slides:
            self._add(slide, set(_other_names(slide)) - own - {""})

    def _add(self, slide: Path, names: set[str]) -> None:
        for name in names:
            places = self._named.setdefault(name, defaultdict(list))
            for place in (None, slide.parent, *self._folders[slide]):
                places[place].append(slide)

    def owner(self, file: Path) -> Path | None:
        """Return the slide that a file is named after, or the only one beside a file such as mask.png."""
        if bare_stem(file):
            return self.find(file.parent, folded(file.stem), stem_of(file), bare_stem(file))
        beside = self._in_folder.get(file.parent, [])
        return (
            beside[0] if len(beside) == 1 else self.find(file.parent, stem_of(file), folded(file.parent.name))
        )

    def find(self, folder: Path, *names: str) -> Path | None:
        """Return the one slide of the first known name that fits a file in `folder`."""
        name = next((name for name in names if name in self._named), None)
        if name is None:
            return None
        places = self._named[name]
        if beside := places.get(folder):
            return beside[0] if len(beside) == 1 else None
        # A file in the folder of one hospital is not for the slide of that name at another.
        within = _folders(folder) & self.folder_names
        if (name, within) not in self._found:
            fewest = min((places.get(place, []) for place in (None, *within)), key=len)
            fitting = [slide for slide in fewest if within <= self._folders[slide]]
            self._found[name, within] = fitting[0] if len(fitting) == 1 else None
        return self._found[name, within]


def shape_files(
    files: Sequence[Path], masks: Sequence[Path], index: SlideIndex, unused: Unused
) -> list[Path]:
    """Return the files that can hold shapes. Those that look like annotations but cannot go to `unused`."""
    segmented = {mask.parent.parent for mask in masks if folded(mask.parent.name) == "segmentationclass"}
    shapes = []
    for file in files:
        suffix = file.suffix.lower()
        if suffix in ANNOTATION_SUFFIXES:
            if cause := why_unreadable(file):
                unused.add(file, f"not used: {cause}")
            elif suffix == ".xml" and file.parent.parent in segmented:
                unused.add(file, "not used: Pascal VOC's boxes, beside the masks in SegmentationClass")
            elif folded(file.name) not in _NO_SHAPES:
                shapes.append(file)
        elif suffix == ".qpdata":
            unused.add(file, "not used: QuPath's own format. Export the objects as GeoJSON")
        elif suffix in _UNREAD or (suffix in _MAYBE_UNREAD and _is_named_as_annotation(file, index)):
            unused.add(
                file, "not used: of a type that is not read. Export annotations as GeoJSON, or as masks"
            )
    return shapes


def _is_named_as_annotation(file: Path, index: SlideIndex) -> bool:
    renamed = file.with_suffix(".json")
    return suggests_mask(Path(*renamed.parts[-2:])) or index.owner(renamed) is not None


def pair(index: SlideIndex, files: Sequence[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Return each slide's candidates, the likeliest first, and the files that fit no slide or several."""
    candidates: dict[Path, list[Path]] = defaultdict(list)
    unpaired = []
    for file in sorted(files, key=_rank):
        owners = [index.owner(file)]
        if not any(owners) or not bare_stem(file):
            owners += [_listed_slide(index, file, PureWindowsPath(name)) for name in listed_images(file)]
        for slide in dict.fromkeys(filter(None, owners)):
            candidates[slide].append(file)
        if not any(owners):
            unpaired.append(file)
    return candidates, unpaired


def _listed_slide(index: SlideIndex, file: Path, listed: PureWindowsPath) -> Path | None:
    names = folded(listed.name), stem_of(Path(listed.name))
    return index.find(file.parent.joinpath(*listed.parts[:-1]), *names) or index.find(file.parent, *names)


def _rank(file: Path) -> tuple[bool, int]:
    """Return a sort key: shapes first, then masks of classes, then masks that number objects."""
    of_objects = bool(_OF_OBJECTS.search(folded(f"{file.parent.name}/{file.name}")))
    return of_objects and file.suffix.lower() in MASK_SUFFIXES, ANNOTATION_SUFFIXES.index(file.suffix.lower())


def _other_names(slide: Path) -> Iterator[str]:
    stem = stem_of(slide)
    yield bare_name(stem)  # As image_1 goes with mask_1.
    yield stem.removesuffix("_0000")  # nnU-Net's number of the channel.
    if TCGA.match(stem):  # The GDC adds a file id to a barcode.
        yield stem.split(".")[0]
    if is_named_by_folder(slide, stem):
        yield folded(slide.parent.name)


def _folders(folder: Path) -> frozenset[str]:
    return frozenset(map(bare_name, folder.parts)) - {""}
