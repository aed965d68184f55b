"""Looking up and comparing class names, ignoring case and spacing."""

from collections.abc import Sequence
from typing import Protocol

from fewslide.annotations.conventions import normalise_name
from fewslide.errors import InputError


class HasClasses(Protocol):
    """A study's settings, or a model's config."""

    @property
    def task(self) -> str: ...

    @property
    def classes(self) -> list[str]: ...


def class_index(name: str, classes: Sequence[str]) -> int:
    known = list(map(normalise_name, classes))
    if normalise_name(name) not in known:
        raise InputError(f"{name!r} is not one of the classes ({', '.join(classes)}).")
    return known.index(normalise_name(name))


def require_same_classes(
    first: HasClasses, second: HasClasses, first_name: object, second_name: object
) -> None:
    if first.task != second.task or list(map(normalise_name, first.classes)) != list(
        map(normalise_name, second.classes)
    ):
        raise InputError(
            f"{first_name} is to {first.task} {first.classes}, but {second_name} is to {second.task} "
            f"{second.classes}. The task and the classes must agree, in the same order."
        )
