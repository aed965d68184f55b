"""Guessing classes and aliases from a folder's masks."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fewslide.annotations.conventions import IGNORE, Conventions, normalise_name
from fewslide.annotations.mask_values import WHITE, colours_of, contents_of
from fewslide.annotations.masks import mask_values
from fewslide.annotations.predictions import UNCORRECTED, OwnPredictionError
from fewslide.annotations.shapes import MALFORMED
from fewslide.errors import InputError
from fewslide.files import read_json, read_text
from fewslide.slides.mask_codes import COLOUR, MAX_CLASSES
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide
from fewslide.slides.writers import is_predicted_mask

NAME_LISTS = ("dataset.json", "labelmap.txt", "class_names.txt", "classes.txt")
"""The files in which nnU-Net, CVAT, LabelMe and people list their classes."""
_ROLES = Conventions()


class MaskClasses:
    """Collects the values in masks, and their names from nearby lists of classes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._searched: set[Path] = set()
        self._names: dict[str, str] = {}
        """By value, or by colour as #rrggbb."""
        self._value_sets: Counter[frozenset[int]] = Counter()
        self._colours: set[str] = set()

    def add(self, mask: Path, slide: Slide) -> None:
        if is_predicted_mask(mask):
            raise OwnPredictionError(UNCORRECTED)
        values = contents_of(mask).values
        if max(values, default=0) >= COLOUR and len(values) <= MAX_CLASSES:
            self._colours |= set(colours_of(mask, values).values())
        else:
            self._value_sets[frozenset(mask_values(mask, slide))] += 1
        for folder in mask.parents:
            if folder in self._searched or not folder.is_relative_to(self._folder):
                break
            self._searched.add(folder)
            for name in NAME_LISTS:
                self._names = _listed_names(folder / name) | self._names

    def classes_and_aliases(self, notes: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return the classes in order, and aliases unless each value is its class's position."""
        meanings = self._by_value(notes) | self._by_colour()
        meanings |= {key: IGNORE for key, name in meanings.items() if _ROLES.value(name) == UNLABELLED}
        classes = list(dict.fromkeys(name for name in meanings.values() if name != IGNORE))
        by_position = {str(position): name for position, name in enumerate(classes)}
        aliases = {} if meanings in (by_position, by_position | {str(WHITE): IGNORE}) else meanings
        if any(re.fullmatch(r"class \d+|colour \w{6}|Foreground", name) for name in classes):
            where = "in classes and under [aliases]" if aliases else "in that order"
            notes.append(f"The masks do not name their classes. Rename them, {where}.")
        return classes, aliases

    def _by_value(self, notes: list[str]) -> dict[str, str]:
        sets = self._value_sets
        names = {int(key): name for key, name in self._names.items() if key.isdecimal()} if sets else {}
        used = set[int]().union(*sets)
        if self._colours and used <= {0}:  # All black, among masks of colours.
            self._colours |= {"#000000"} if used else set()
            return {}
        if self._is_black_and_white() and len(names) <= 2 and WHITE not in names:
            unnamed = ["class 0", "class 1"] if 1 in used else ["Background", "Foreground"]
            listed = list(names.values())
            if len(listed) == 1 and normalise_name(listed[0]) == "background":
                listed.append(unnamed[1])
            black, white = [*unnamed[: 2 - len(listed)], *listed]
            if 1 in used:
                notes.append(
                    "Some masks hold 0 and 1, and others 0 and 255. 1 and 255 were taken for one class."
                )
            return {"0": black, **({"1": white} if 1 in used else {}), str(WHITE): white}
        numbers = (used - {WHITE}) | names.keys()
        highest = max(numbers, default=-1)
        if highest >= MAX_CLASSES and len(numbers) < highest / 2:  # Grey levels, of which white is one.
            numbers |= used
        elif not names and highest < 2 * len(numbers) + 2:  # Positions, of which some are not in use.
            numbers = set(range(highest + 1))
        return {str(number): names.get(number, f"class {number}") for number in sorted(numbers)}

    def _is_black_and_white(self) -> bool:
        """Whether 255 is a class. Beside 1 in a mask, or alone among masks with 1, it means unlabelled."""
        sets = self._value_sets
        if any(not (values <= {0, 1} or values <= {0, WHITE}) for values in sets):
            return False
        has_ones = any(1 in values for values in sets)
        return frozenset({0, WHITE}) in sets or (not has_ones and frozenset({WHITE}) in sets)

    def _by_colour(self) -> dict[str, str]:
        listed = [colour for colour in self._names if colour in self._colours]
        colours = dict.fromkeys([*listed, *sorted(self._colours)])
        return {colour: self._names.get(colour, f"colour {colour[1:]}") for colour in colours}


def _listed_names(path: Path) -> dict[str, str]:
    """Return the name of each value and colour in a list of classes, or nothing if the file is not one."""
    with suppress(InputError, *MALFORMED):
        if path.suffix == ".json":  # nnU-Net's first version has names by value, and its second the reverse.
            labels = read_json(path)["labels"].items()
            pairs = [
                (key, name) if isinstance(name, str) and key.isdecimal() else (name, key)
                for key, name in labels
            ]
            return {str(int(value)): name for value, name in pairs}
        lines = [line.strip() for line in read_text(path).splitlines()]
        lines = [line for line in lines if line and line[0] != "#" and line != "__ignore__"]
        names = {}
        for position, line in enumerate(lines):
            if coloured := re.fullmatch(r"(.+?):(\d+),(\d+),(\d+)(:.*)?", line):
                name, *rgb = coloured.group(1, 2, 3, 4)
                names["#" + bytes(map(int, rgb)).hex()] = names[str(position)] = name
            elif numbered := re.fullmatch(r"(\d+)(?:\s*[:,=]\s*|\s+)(\D.*)", line):
                names[str(int(numbered[1]))] = numbered[2]
            else:
                names[str(position)] = line
        return names
    return {}
