"""Recognising masks that each show one class, by the class in their folder or name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fewslide.annotations.class_masks import CLASS_PLACEHOLDER
from fewslide.annotations.mask_values import contents_of
from fewslide.errors import InputError
from fewslide.study.naming import SEPARATORS, bare_name, folded, split_mask_words, without_suffixes
from fewslide.study.pairing import SlideIndex

_NO_CLASS = re.compile(
    r"(?:rater|reader|annotator|observer|pathologist|expert|user|dr|batch|fold|set|part|round|site|centre|center"
    r"|hospital|case|patient|v|ver|version|level|copy)(?:[\s._-]*\d+|[\s._-]+\w+)?"
    r"|[\W\d_x]*|\w|tr|ts|train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|data|png|tiff?|old|new|final|backup"
    r"|binary|semantic|inst(?:ances?)?|manual|corrected|export(?:s|ed)?|results?|outputs?|pred(?:ictions?)?"
)


class _ClassMask(NamedTuple):
    """A mask's path, parsed into its slide, its class and a path with `{class}`."""

    slide: Path
    label: str
    pattern: Path
    by_folder: bool = False


def class_patterns(
    index: SlideIndex, masks: Sequence[Path], folder: Path
) -> tuple[dict[Path, list[Path]], dict[Path, Path]]:
    """Find the masks with a class in their path. Return each slide's patterns, and each mask's pattern.

    The pattern of a binary mask is its path with `{class}`. That of any other is the path itself.
    """
    readings = {mask: reading for mask in masks if (reading := _parse_path(index, mask, folder))}
    slides_of = defaultdict(set)
    for reading in readings.values():
        slides_of[reading.label].add(reading.slide)
    no_class = {label for label in slides_of if _NO_CLASS.fullmatch(folded(label))}
    no_class |= {reading.label for mask, reading in readings.items() if not _is_binary(mask)}
    folders = {reading.label for reading in readings.values() if reading.by_folder}
    if len(folders - no_class) < 2:  # One folder of masks may be named anything.
        no_class |= folders

    candidates: dict[Path, list[Path]] = defaultdict(list)
    taken: dict[Path, Path] = {}
    for mask, (slide, label, pattern, by_folder) in readings.items():
        if label not in no_class:
            taken[mask] = pattern
        elif not by_folder and len(slides_of[label]) > 1 and not label.isdigit():  # Else another scan's.
            taken[mask] = mask
        if mask in taken and taken[mask] not in candidates[slide]:
            candidates[slide].append(taken[mask])
    return candidates, taken


def _parse_path(index: SlideIndex, mask: Path, folder: Path) -> _ClassMask | None:
    if slide := index.owner(mask):
        return next(_by_folder(index, slide, mask, folder), None)
    return next(_by_name(index, mask), None)


def _by_folder(index: SlideIndex, slide: Path, mask: Path, folder: Path) -> Iterator[_ClassMask]:
    """Find the class in a folder, as in masks/Tumor/a.png. A folder that also holds slides is no class."""
    parts = mask.relative_to(folder).parts
    for depth in reversed(range(len(parts) - 1)):
        before, label, after = split_mask_words(parts[depth])
        name = bare_name(parts[depth])
        if name and name not in index.folder_names and not _NO_CLASS.fullmatch(name):
            pattern = folder.joinpath(*parts[:depth], before + CLASS_PLACEHOLDER + after, *parts[depth + 1 :])
            yield _ClassMask(slide, label, pattern, by_folder=True)


def _by_name(index: SlideIndex, mask: Path) -> Iterator[_ClassMask]:
    """Find the class in the name, as in a_Tumor.png or a/Tumor.png. The longest slide name comes first."""
    stem = without_suffixes(mask.name)
    gaps = list(SEPARATORS.finditer(stem))
    splits = [(stem[: gap.start()], gap.end(), len(stem)) for gap in reversed(gaps)]
    splits += [(stem[gap.end() :], 0, gap.start()) for gap in gaps]
    for name, start, end in [*splits, (mask.parent.name, 0, len(stem))]:
        slide = index.find(mask.parent, folded(name), folded(split_mask_words(name)[1]))
        before, label, after = split_mask_words(stem[start:end])
        if slide and label:
            pattern = stem[:start] + before + CLASS_PLACEHOLDER + after + mask.name[end:]
            yield _ClassMask(slide, label, mask.with_name(pattern))


def _is_binary(mask: Path) -> bool:
    with suppress(InputError):
        return len(contents_of(mask).values - {0}) <= 1
    return True  # Its fault is reported with its row.
