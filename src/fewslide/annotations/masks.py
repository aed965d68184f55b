"""Masks as annotations: what their values or colours mean, and which area they show."""

import re
from dataclasses import replace
from pathlib import Path

from fewslide.annotations.conventions import IGNORE, Conventions, plain
from fewslide.annotations.predictions import UNCORRECTED, OwnPredictionError
from fewslide.errors import InputError
from fewslide.slides.grid import Window
from fewslide.slides.rasters import CLEAR, COLOUR, UNLABELLED, MaskFile, colour_name
from fewslide.slides.readers import open_mask_file
from fewslide.slides.slide import Slide
from fewslide.slides.writers import PREDICTION_MARK

_GREY = re.compile(r"#(..)\1\1")


def read_mask(
    path: Path, slide: Slide, conventions: Conventions, corrected: bool, notes: list[str]
) -> MaskFile | None:
    """None if it labels nothing."""
    if PREDICTION_MARK in open_mask_file(path).description:
        if not corrected:
            raise OwnPredictionError(UNCORRECTED)
        conventions = Conventions(conventions.classes)  # Our masks count as `classes` does, from the bounds.
    bounds, canvas = Window(0, 0, *slide.size), slide.reader.canvas
    areas = {"auto": (bounds, canvas), "bounds": (bounds,), "canvas": (canvas,)}[conventions.origin]
    mask = MaskFile.over(path, *areas)
    codes = mask.codes()
    legend = _legend(mask, codes - {CLEAR}, conventions) | {CLEAR: UNLABELLED}
    if set(legend.values()) == {UNLABELLED}:
        return None
    if all(value == min(code, UNLABELLED) and code < COLOUR for code, value in legend.items()):
        return mask
    if open_mask_file(path).sparse and legend.get(255, UNLABELLED) != UNLABELLED:
        raise InputError(
            "it leaves out tiles, which cannot be told from white ones. Save it with every tile."
        )
    return replace(mask, legend=tuple(sorted(legend.items())))


def _legend(mask: MaskFile, codes: set[int], conventions: Conventions) -> dict[int, int]:
    colours = _colours(mask, codes)
    named = [colour for colour in colours.values() if conventions.knows(colour)]
    is_grey = all(map(_GREY.fullmatch, colours.values()))
    # Grey levels of which only some are named are indices: the study may hold colour masks too.
    if len(named) == len(codes) or max(codes) >= COLOUR or (named and not is_grey):
        return _by_name(colours, "colours", conventions)
    if any(alias.strip().isdecimal() for alias in conventions.aliases):
        names = {code: str(code) for code in codes if code != UNLABELLED or conventions.knows(str(code))}
        return {UNLABELLED: UNLABELLED} | _by_name(names, "values", conventions)
    highest = max(codes - {UNLABELLED}, default=0)
    if highest >= len(conventions.classes):
        raise InputError(
            f"it holds the value {highest}, but the study's classes are 0 to {len(conventions.classes) - 1}, "
            f"with {UNLABELLED} for unlabelled pixels. If it counts otherwise, give each value its class "
            f'under [aliases], as in "0" = "{IGNORE}".'
        )
    return {code: code for code in codes}


def _colours(mask: MaskFile, codes: set[int]) -> dict[int, str]:
    palette = open_mask_file(mask.path).palette
    listed = {} if palette is None else {i: "#" + bytes(rgb).hex() for i, rgb in enumerate(palette.tolist())}
    return {code: listed.get(code) or colour_name(code) for code in codes}


def _by_name(names: dict[int, str], kind: str, conventions: Conventions) -> dict[int, int]:
    legend = {code: value for code, name in names.items() if (value := conventions.value(name)) is not None}
    if unknown := sorted({plain(name) for code, name in names.items() if code not in legend}):
        raise InputError(
            f"it has {len(unknown)} {kind} without a class: {', '.join(unknown[:12])}. Give each a class or "
            f'"{IGNORE}" under [aliases], as in "{unknown[0]}" = "{conventions.classes[0]}".'
        )
    return legend
