"""Telling a folder's slides from its masks and from our own results."""

import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image

from fewslide.annotations.reading import ANNOTATION_SUFFIXES, MASK_SUFFIXES
from fewslide.errors import InputError
from fewslide.slides.finding import SLIDE_SUFFIXES, slide_files
from fewslide.slides.grid import Window
from fewslide.slides.likeness import QUICK_PIXELS
from fewslide.slides.readers import decoding, open_mask_file
from fewslide.study.table import opened_anyhow

GEOJSON, MASK, OVERLAY, GALLERY = OUTPUTS = ".geojson", ".mask.ome.tif", ".overlay.jpg", ".rare.jpg"
REGIONS, SHEET = ".regions.geojson", ".regions.jpg"
_WORDS = r"masks?|labels?|annotations?|annot|anno|gt|ground.?truth|seg|segmentations?"
_ENDING = re.compile(rf"([\s._-]+({_WORDS}))+$")
_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])")


def folded(text: str) -> str:
    """A name as a file system that ignores case and Unicode form sees it."""
    return unicodedata.normalize("NFC", text).casefold()


def stem_of(path: Path) -> str:
    """The name without any of its suffixes, as in a.ome.tif or a.ndpi.ndpa."""
    name = Path(folded(path.name))
    while name.suffix in (*SLIDE_SUFFIXES, *ANNOTATION_SUFFIXES, ".ome"):
        name = Path(name.stem)
    return name.name


def bare_stem(path: Path) -> str:
    """The stem without an ending such as _mask or -annotations."""
    return stem_of(Path(_ENDING.sub("", stem_of(path)) or path.name))


def slides_and_masks(folder: Path, notes: list[str]) -> tuple[list[Path], list[Path]]:
    """A picture is a mask if its name or its folder suggests so, and its pixels agree."""
    pictures = [path for path in slide_files(folder) if not _is_by_product(path)]
    namesakes = Counter(map(bare_stem, pictures))
    masks = {
        path
        for path in pictures
        if path.suffix.lower() in MASK_SUFFIXES
        and (namesakes[bare_stem(path)] > 1 or _WORD.search(folded(str(path.relative_to(folder)))))
        and ((stem_of(path).endswith("mask") and namesakes[bare_stem(path)] > 1) or _has_few_values(path))
    }
    return [path for path in pictures if path not in masks], sorted(masks)


def _is_by_product(path: Path) -> bool:
    """A result of ours, or the thumbnail that a QuPath project keeps of a slide."""
    return path.name.endswith((*OUTPUTS, SHEET)) or (
        path.name == "thumbnail.jpg" and path.parent.name.isdigit()
    )


def _has_few_values(path: Path) -> bool:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return False
    slide = opened_anyhow(path)
    with suppress(InputError), decoding(path):
        if slide is None:  # As for a TIFF of one band.
            return bool(open_mask_file(path))
        level = slide.overview(1, 512).level
        size = slide.reader.levels[level].size
        if math.prod(size) > QUICK_PIXELS:
            with Image.open(path) as image:
                return len(image.getbands()) == 1
        picture = Image.fromarray(slide.reader.read(level, Window(0, 0, *size)))
        return picture.getcolors(min(math.prod(size) // 4, 256)) is not None
    return False
