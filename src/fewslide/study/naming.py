"""Parsing file and folder names: suffixes, and words such as "mask" or "images"."""

import re
import unicodedata
from pathlib import Path

from fewslide.annotations.formats import ANNOTATION_SUFFIXES
from fewslide.slides.finding import UNREAD_SLIDES
from fewslide.slides.formats import SLIDE_SUFFIXES, format_of

SEPARATORS = re.compile(r"[\s._-]+")
_SUFFIXES = {*SLIDE_SUFFIXES, *UNREAD_SLIDES, *ANNOTATION_SUFFIXES, ".ome"}
_MASK_WORDS = (
    r"masks?|label(?:s|maps?|ids)?|lbls?|annotations?|annot|anno?|gts?|ground.?truths?|segs?"
    r"|segmentation(?:s|class|object)?(?:png)?"
)
_IMAGE_WORDS = r"(?:jpeg|png)?images?|imgs?|slides?|scans?|wsis?|raw|orig(?:inals?)?"
_WORD_START = r"(?:^|[\s._-]+|(?<=\d)|(?-i:(?<=[a-z])(?=[A-Z])))"
_WORD_END = r"(?:$|[\s._-]+|(?=\d)|(?-i:(?<=[a-z])(?=[A-Z])))"
_MASK_WORD = re.compile(f"{_WORD_START}(?:{_MASK_WORDS}){_WORD_END}", re.IGNORECASE)


def _affixes(words: str) -> re.Pattern[str]:
    return re.compile(f"((?:(?:{words}){_WORD_END})*)(.*?)((?:{_WORD_START}(?:{words}))*)", re.I | re.S)


_MASK_AFFIXES, _AFFIXES = _affixes(_MASK_WORDS), _affixes(f"{_MASK_WORDS}|{_IMAGE_WORDS}")


def folded(text: str) -> str:
    """Return a name in lower case and Unicode's NFC, for comparing file names."""
    return unicodedata.normalize("NFC", text).casefold()


def without_suffixes(name: str) -> str:
    """Return a file's name without any of its suffixes, as in a.ome.tif or a.ndpi.ndpa."""
    stem, dot, suffix = name.rpartition(".")
    return without_suffixes(stem) if stem and (dot + suffix).lower() in _SUFFIXES else name


def stem_of(path: Path) -> str:
    """Return the folded name without its suffixes."""
    return folded(without_suffixes(path.name))


def split_mask_words(name: str) -> tuple[str, str, str]:
    """Split a name into words such as mask_ at its start, the rest, and words such as -labels at its end."""
    match = _MASK_AFFIXES.fullmatch(name)
    assert match
    return match[1], match[2], match[3]


def bare_stem(path: Path) -> str:
    """Return the folded stem without words such as mask or annotations round it. It may be empty."""
    return folded(without_suffixes(split_mask_words(without_suffixes(path.name))[1]))


def bare_name(name: str) -> str:
    """Return a folded name without words for masks or images round it: "tr" for imagesTr and labelsTr."""
    match = _AFFIXES.fullmatch(name)
    assert match
    return folded(match[2])


def suggests_mask(path: Path) -> bool:
    """Whether a file's name or one of its folders has a word such as mask, labels or gt."""
    return any(map(_MASK_WORD.search, (*path.parent.parts, without_suffixes(path.name))))


def is_named_by_folder(slide: Path, stem: str) -> bool:
    """Return whether a slide's folder names it, as for a DICOM series or a file such as image.png."""
    return format_of(slide).is_named_by_folder or not bare_name(stem)
