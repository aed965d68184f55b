"""The names of the classes in the tables, and what a name given by the user refers to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fewslide.annotations.conventions import normalise_name
from fewslide.errors import InputError, did_you_mean
from fewslide.measuring.layers import Source
from fewslide.study.class_roles import catch_all_classes

REGIONS = "regions"


class Named(NamedTuple):
    """A class of a source, or of the drawn regions."""

    name: str
    owner: str
    source: int | None = None
    """The source's position, or None for a region."""
    value: int = 0


def named_classes(sources: Sequence[Source]) -> list[list[Named]]:
    """Return each source's classes. Two of a kind may share only a catch-all, which gets their names."""
    uses = Counter((each.has_objects, normalise_name(name)) for each in sources for name in each.classes)
    taken: dict[tuple[bool, str], Source] = {}
    classes: list[list[Named]] = []
    for position, source in enumerate(sources):
        classes.append([])
        for value, name in enumerate(source.classes):
            is_shared = uses[source.has_objects, normalise_name(name)] > 1
            label = f"{source.name} {name}" if is_shared and catch_all_classes([name], None) else name
            if (other := taken.setdefault((source.has_objects, normalise_name(label)), source)) is not source:
                raise InputError(
                    f"{other.name} ({other.maker}) and {source.name} ({source.maker}) both have the class "
                    f"{name!r}, so its columns could mean either. Measure them one at a time."
                )
            classes[-1].append(Named(label, source.name, position, value))
    return classes


def find_name(given: str, choices: Iterable[Named], option: str, hint: str = "") -> Named:
    """Return the one choice that is called `given`, or OWNER:NAME."""
    choices, wanted = list(choices), normalise_name(given)
    found = [each for each in choices if normalise_name(each.name) == wanted]
    found = found or [each for each in choices if normalise_name(f"{each.owner}:{each.name}") == wanted]
    if len(found) > 1:
        spellings = " or ".join(f'"{each.owner}:{each.name}"' for each in found)
        raise InputError(f"{option} {given!r} has more than one meaning. Write {spellings}.")
    if not found:
        names = [each.name for each in choices]
        known = f"{did_you_mean(given, names)} Choose from: {', '.join(names)}." if names else ""
        raise InputError(f"{option} {given!r} is not known.{known}{hint}")
    return found[0]
