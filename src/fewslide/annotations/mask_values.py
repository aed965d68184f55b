"""Finding the values that a mask was drawn with, and inferring their classes from all masks."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from fewslide.annotations.class_masks import CLASS_PLACEHOLDER
from fewslide.annotations.conventions import IGNORE, Conventions
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.errors import InputError
from fewslide.slides.formats.base import file_version
from fewslide.slides.mask_codes import COLOUR, MAX_CLASSES, Histogram, colour_name
from fewslide.slides.rasters import MaskFile
from fewslide.slides.readers import open_mask_file
from fewslide.slides.writers import is_predicted_mask

WHITE, WHITE_16_BIT = 255, 65535
_LOSSY = (
    "JPEG compression has changed its values, which can be undone only in a black and white mask. "
    "Export it again as PNG, or as TIFF without JPEG."
)


@dataclass(frozen=True)
class MaskContents:
    """The codes of a mask's pixels."""

    stored: frozenset[int]
    drawn: frozenset[int]
    """Without those that smoothing or JPEG compression added."""
    filled_share: float
    """The share of the mask that is neither 0 nor transparent."""
    has_clear: bool
    numbers_objects: bool = False
    """Whether each object has a value of its own."""

    @property
    def values(self) -> set[int]:
        """The drawn codes, with 255 for the white of a 16-bit mask and for numbered objects."""
        if self.numbers_objects:
            return {0, WHITE}
        return {WHITE if code == WHITE_16_BIT else code for code in self.drawn}


def contents_of(path: Path) -> MaskContents:
    """Return the codes in a mask. Each version of a file is read only once."""
    return _contents(path, file_version(path))


@lru_cache(maxsize=1 << 14)
def _contents(path: Path, version: object) -> MaskContents:
    reader = open_mask_file(path)
    histogram = Histogram.of(MaskFile(path, reader.canvas.level0(1)).parts())
    codes, total = frozenset(histogram.codes), histogram.pixels.total()
    filled = sum(histogram.pixels[code] for code in codes - {0})
    contents = MaskContents(codes, codes, filled / total, len(codes) < len(histogram.pixels))
    if reader.lossy:
        return replace(contents, drawn=_black_and_white(histogram))
    palette = reader.palette
    has_indices = palette is not None and np.any(np.arange(len(palette)) != palette.T)
    if has_indices or is_predicted_mask(path):
        return contents
    if _numbers_objects(histogram):
        return replace(contents, numbers_objects=True)
    return replace(contents, drawn=frozenset(histogram.before_smoothing()))


def _numbers_objects(histogram: Histogram) -> bool:
    objects = histogram.filling_areas() - {0}
    if 0 not in histogram.codes or max(histogram.codes) >= COLOUR:
        return False
    return len(objects) > max(MAX_CLASSES, len(histogram.codes) / 2)


def _black_and_white(histogram: Histogram) -> frozenset[int]:
    """Return the codes of a JPEG mask, which must be black and white for them to be known."""
    inner = histogram.pixels - histogram.on_edges
    major = [code for code, count in inner.items() if count > 0.03 * inner.total()]
    greys = {code: int(colour_name(code)[3:5], 16) for code in histogram.codes}
    tinted = {code for code in greys if max(rgb := bytes.fromhex(colour_name(code)[1:])) - min(rgb) > 32}
    between = {code for code in inner if 32 < greys[code] < 224}
    dark = sum(greys[code] <= 32 for code in major)
    has_no_white = 0 < max(greys.values()) < 128
    if tinted or dark > 1 or not major or has_no_white or sum(inner[code] for code in between) > 64:
        raise InputError(_LOSSY)
    return frozenset(WHITE * (grey >= 128) for grey in greys.values())


def inferred_aliases(paths: Iterable[Path], conventions: Conventions) -> dict[str, str]:
    """Infer the aliases for mask values that a study leaves out. `paths` are all its annotation files.

    One mask cannot tell whether its 255 is a class or unlabelled. Raises InputError if all of them cannot.
    """
    paths = list(paths)
    masks = _masks_by_value(paths, conventions)
    classes, aliases = conventions.classes, numbered_aliases(conventions)
    if not masks or len(classes) < 2 or WHITE in aliases:
        return {}
    used = set[int]().union(*(contents.values for contents in masks.values()))
    step = WHITE / (len(classes) - 1)
    is_spread = all(abs(value - min(round(value / step) * step, WHITE)) <= 1 for value in used)
    if not aliases and is_spread and any(len(classes) <= value < WHITE - 1 for value in used):
        return {str(value): classes[round(value / step)] for value in sorted(used)}
    white = [path for path, contents in masks.items() if WHITE in contents.values]
    if not white or not used <= {0, 1, WHITE} or any(1 in masks[path].values for path in white):
        return {}
    if (aliases and aliases.keys() != {0, 1}) or (1 in used and not aliases and len(classes) > 2):
        return {}
    if len(classes) == 2 and not aliases:
        is_all_white = 1 not in used and len(masks) == len(paths)
        if is_all_white or all(masks[path].numbers_objects for path in white):
            return {"0": classes[0], "255": classes[1]}
    if all(masks[path].values == {WHITE} for path in white):  # An unannotated slide's blank mask.
        return {}
    lines = {0: classes[0], 1: classes[1]} | aliases
    raise InputError(
        f"{white[0].name} holds only 0 and 255, and no mask shows whether 255 is a class or unlabelled. "
        f'Say which under [aliases]: "0" = "{lines[0]}", "1" = "{lines[1]}", and either '
        f'"255" = "{lines[1]}" or "255" = "{IGNORE}".'
    )


def numbered_aliases(conventions: Conventions) -> dict[int, str]:
    """Return the aliases that give a mask's value its class."""
    return {int(alias): name for alias, name in conventions.aliases.items() if alias.strip().isdecimal()}


def _masks_by_value(paths: list[Path], conventions: Conventions) -> dict[Path, MaskContents]:
    """Return the masks whose values are classes. An unreadable one is skipped, and reported later."""
    masks = {}
    for path in paths:
        if path.suffix.lower() in MASK_SUFFIXES and CLASS_PLACEHOLDER not in str(path):
            with suppress(InputError):
                contents, is_ours = contents_of(path), is_predicted_mask(path)
                if not is_ours and not is_by_colour(colours_of(path, contents.values), conventions):
                    masks[path] = contents
    return masks


def colours_of(path: Path, codes: Iterable[int]) -> dict[int, str]:
    """Return the colour in which each of a mask's codes is shown, as #rrggbb."""
    palette = open_mask_file(path).palette
    listed = {} if palette is None else {i: "#" + bytes(rgb).hex() for i, rgb in enumerate(palette.tolist())}
    return {code: listed.get(code) or colour_name(code) for code in codes}


def is_by_colour(colours: dict[int, str], conventions: Conventions) -> bool:
    """Return whether a mask's classes are told by its colours, not by its values."""
    named = [colour for colour in colours.values() if conventions.knows(colour)]
    is_grey = all(colour[1:3] == colour[3:5] == colour[5:] for colour in colours.values())
    # Grey levels of which only some are named are indices: the study may hold colour masks too.
    return len(named) == len(colours) or max(colours) >= COLOUR or bool(named and not is_grey)
