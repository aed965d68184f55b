"""Masks as annotations: the class of each value or colour, and the area that a mask shows."""

import re
from dataclasses import replace
from pathlib import Path

from fewslide.annotations.class_masks import CLASS_PLACEHOLDER, class_masks
from fewslide.annotations.conventions import IGNORE, Conventions, normalise_name
from fewslide.annotations.mask_values import (
    WHITE,
    WHITE_16_BIT,
    MaskContents,
    colours_of,
    contents_of,
    is_by_colour,
    numbered_aliases,
)
from fewslide.annotations.predictions import UNCORRECTED, OwnPredictionError
from fewslide.errors import InputError, located
from fewslide.slides.grid import Window
from fewslide.slides.mask_codes import CLEAR, COLOUR, FEW, MAX_CLASSES, colour_name
from fewslide.slides.rasters import UNLABELLED, Filled, Layers, MaskFile, Raster
from fewslide.slides.readers import open_mask_file
from fewslide.slides.slide import Slide
from fewslide.slides.writers import is_predicted_mask

_PER_CLASS = f"put the class in its name, and {CLASS_PLACEHOLDER} in its place in the annotations cell"
_SMOOTHED = "It is a picture, or a mask that was smoothed too much. Export it with one value for each class."


def mask_values(path: Path, slide: Slide) -> set[int]:
    """Return the values that a mask was drawn with, without those that smoothing or JPEG added.

    White is 255 in a 16-bit mask too, and so are the objects of a mask that numbers each of them.
    """
    _placed(path, slide, Conventions())
    values = contents_of(path).values
    if len(values) > 4 * MAX_CLASSES:
        raise InputError(f"it has {len(values)} colours or values. {_SMOOTHED}")
    if max(values, default=0) >= COLOUR:
        colours = [colour_name(code) for code in sorted(values)]
        raise InputError(
            f"it is a mask of colours ({', '.join(colours[:12])}). Give each colour its class under "
            f'[aliases], as in "{colours[-1]}" = "Tumor".'
        )
    return values


def read_mask(
    path: Path,
    slide: Slide,
    conventions: Conventions,
    corrected: bool,
    notes: list[str],
    fill_class: str | None = None,
) -> Raster | None:
    """Read a slide's mask, or return None if it labels nothing.

    A path with CLASS_PLACEHOLDER stands for a mask for each class. `fill_class` gets what none of them marks.
    """
    if CLASS_PLACEHOLDER in str(path):
        return _merged(class_masks(path), slide, conventions, fill_class)
    if is_predicted_mask(path):
        if not corrected:
            raise OwnPredictionError(UNCORRECTED)
        conventions = Conventions(conventions.classes)  # Our masks count as `classes` does, from the bounds.
    mask, contents = _placed(path, slide, conventions), contents_of(path)
    if contents.drawn != contents.stored:
        contents = _with_named_codes(path, contents, conventions)
    legend = _legend(path, contents, conventions)
    if set(legend.values()) <= {UNLABELLED}:
        return None
    if contents.drawn != contents.stored and max(contents.stored) < len(conventions.classes):
        notes.append(
            f"{path.name}: the value {min(contents.stored - contents.drawn)} only lines the edges between "
            "other values, and was taken for smoothing. If it is a class, give every value under [aliases]."
        )
    return _with_legend(mask, contents, legend)


def _placed(path: Path, slide: Slide, conventions: Conventions) -> MaskFile:
    if open_mask_file(path).has_rotation_tag:
        raise InputError("it has a rotation tag, which only some programs follow. Save it without the tag.")
    bounds, canvas = Window(0, 0, *slide.size), slide.reader.canvas
    areas = {"auto": (bounds, canvas), "bounds": (bounds,), "canvas": (canvas,)}[conventions.origin]
    return MaskFile.over(path, *areas)


def _with_named_codes(path: Path, contents: MaskContents, conventions: Conventions) -> MaskContents:
    """Count the codes that have an alias as drawn, however thin their areas are."""
    blends = contents.stored - contents.drawn
    if open_mask_file(path).lossy or (len(blends) > FEW and max(contents.stored) < COLOUR):
        return contents  # So many greys include the named ones by chance.
    named = {code for code in blends if conventions.knows(str(code)) or conventions.knows(colour_name(code))}
    return replace(contents, drawn=contents.drawn | named)


def _with_legend(mask: MaskFile, contents: MaskContents, legend: dict[int, int]) -> MaskFile:
    if contents.drawn != contents.stored:
        mask = replace(mask, drawn=tuple(sorted(contents.drawn)))
    if all(code == value for code, value in legend.items()):
        return mask
    reader = open_mask_file(mask.path)
    if reader.sparse and not reader.wide and legend.get(WHITE, UNLABELLED) != UNLABELLED:
        raise InputError(
            "it leaves out tiles, which cannot be told from white ones. Save it with every tile."
        )
    return replace(mask, legend=tuple(sorted((legend | {CLEAR: UNLABELLED}).items())))


def _legend(path: Path, contents: MaskContents, conventions: Conventions) -> dict[int, int]:
    """Return the class, or UNLABELLED, of each code that a mask was drawn with."""
    codes, aliases = contents.drawn, numbered_aliases(conventions)
    values = {code: WHITE if code == WHITE_16_BIT and code not in aliases else code for code in codes}
    colours = colours_of(path, values.values())
    if is_by_colour(colours, conventions):
        return _by_name({code: colours[value] for code, value in values.items()}, "colours", conventions)
    if foreground := _foreground(contents, conventions):
        return _by_name({code: str(code and foreground) for code in codes}, "values", conventions)
    if aliases:
        names = {code: str(value) for code, value in values.items() if value != WHITE or WHITE in aliases}
        return dict.fromkeys(codes, UNLABELLED) | _by_name(names, "values", conventions)
    highest = max(set(values.values()) - {UNLABELLED}, default=0)
    if highest < len(conventions.classes):
        return values
    if contents.numbers_objects:
        raise InputError(f"it gives each object a number, which does not tell its class: {_PER_CLASS}.")
    raise InputError(
        f"it holds the value {highest}, but the study's classes are 0 to {len(conventions.classes) - 1}, "
        f"with {UNLABELLED} for unlabelled pixels. If it counts otherwise, give each value its class "
        f'under [aliases], as in "0" = "{IGNORE}". If it numbers objects, {_PER_CLASS}.'
        + f" If not: {_SMOOTHED}"
        * (len(codes) > MAX_CLASSES)
    )


def _foreground(contents: MaskContents, conventions: Conventions) -> int | None:
    """Return the aliased value to read every non-zero pixel as, if the aliases and the mask are binary."""
    aliases = numbered_aliases(conventions)
    named = {value: conventions.value(str(value)) for value in aliases if value}
    if 0 not in aliases or not named or not named.keys() <= {1, WHITE} or len(set(named.values())) > 1:
        return None
    if UNLABELLED in named.values():
        return None
    is_binary = contents.numbers_objects or (contents.values <= {0, 1} and WHITE in named)
    return max(named) if is_binary else None


def _by_name(names: dict[int, str], kind: str, conventions: Conventions) -> dict[int, int]:
    legend = {code: value for code, name in names.items() if (value := conventions.value(name)) is not None}
    if unknown := sorted({normalise_name(name) for code, name in names.items() if code not in legend}):
        example = f'"{unknown[0]}" = "{conventions.classes[0]}"'
        way_out = f'Give each a class or "{IGNORE}" under [aliases], as in {example}.'
        raise InputError(
            f"it has {len(unknown)} {kind} without a class: {', '.join(unknown[:12])}. "
            + (_SMOOTHED if len(unknown) > MAX_CLASSES else way_out)
            + f" If it numbers objects, {_PER_CLASS}." * (kind == "values")
        )
    return legend


def _merged(
    files: dict[str, Path], slide: Slide, conventions: Conventions, fill_class: str | None
) -> Raster | None:
    """Merge a mask for each class. Ignored areas lie on top, and then the smaller classes."""
    fill = conventions.value(fill_class) if fill_class else None
    layers: list[tuple[bool, float, int, MaskFile]] = []
    regions: list[Raster] = []
    for name, file in files.items():
        if not conventions.knows(name) and _is_of_another_slide(name, conventions):
            continue
        with located(file):
            if not conventions.knows(name):
                raise InputError(
                    f"{name!r} is not a class of the study. Add it to classes, or give it a class or "
                    f'"{IGNORE}" under [aliases].'
                )
            mask, share = _marked(file, slide, conventions)
        if conventions.is_region(name):
            regions.append(mask)
        elif share and (value := conventions.value(name)) is not None:
            layers.append((value != UNLABELLED, share, value, mask))
    layers.sort(key=lambda layer: layer[:3])
    stack: list[tuple[Raster, int]] = [(mask, value) for *_, value, mask in layers]
    if fill is not None and any(map(conventions.knows, files)):
        stack += [(region, fill) for region in regions or [Filled(Window(0, 0, *slide.size).level0(1))]]
    return Layers(tuple(stack)) if any(value != UNLABELLED for _, value in stack) else None


def _is_of_another_slide(name: str, conventions: Conventions) -> bool:
    """Return whether a name is a number and then a class, as a_{class} finds in a_2_Tumor."""
    split = re.fullmatch(r"\w?\d+[ _.-](.+)", name)
    return bool(split and conventions.knows(split[1]))


def _marked(path: Path, slide: Slide, conventions: Conventions) -> tuple[MaskFile, float]:
    """Return the mask of one class, with 0 where it is marked, and the share of the slide that it marks."""
    if is_predicted_mask(path):
        raise InputError("it is fewslide's own prediction, which holds every class. Name it by itself.")
    mask, contents = _placed(path, slide, conventions), contents_of(path)
    if contents.has_clear and contents.drawn == {0}:  # Painted in black on a transparent layer.
        return _with_legend(mask, contents, {0: 0}), 1.0
    if len(contents.drawn) > 1 and 0 not in contents.drawn and not contents.has_clear:
        raise InputError("it has no black background, so its marked area is unknown. Save it white on black.")
    if len(contents.drawn) > 4 * MAX_CLASSES and not contents.numbers_objects:
        raise InputError(f"it has {len(contents.drawn)} colours or values. {_SMOOTHED}")
    legend = {code: 0 if code else UNLABELLED for code in contents.drawn}
    return _with_legend(mask, contents, legend), contents.filled_share
