"""What a study says about its annotation files: the names of classes, and where to look for them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from fewslide.slides.rasters import UNLABELLED

REGION, IGNORE = "Region*", "Ignore*"
LabelField = Literal["auto", "layer", "attribute", "text", "colour"]
Origin = Literal["auto", "bounds", "canvas"]


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A class name without what people vary in typing it: case, spaces, hyphens and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]|-(?=\w)", "", name)  # A closing minus, as in "CD8-", has a meaning.


@dataclass(frozen=True)
class Conventions:
    classes: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    label_field: LabelField = "auto"
    origin: Origin = "auto"

    @cached_property
    def _values(self) -> dict[str, int]:
        return {plain(IGNORE): UNLABELLED} | {plain(name): index for index, name in enumerate(self.classes)}

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {plain(alias): plain(name) for alias, name in self.aliases.items()}

    def _resolved(self, name: str | None) -> str:
        return self._renamed.get(plain(name or ""), plain(name or ""))

    def value(self, name: str | None) -> int | None:
        """The index of the class that a file's name means, UNLABELLED for an area to ignore, or None."""
        return self._values.get(self._resolved(name))

    def is_region(self, name: str | None) -> bool:
        return self._resolved(name) == plain(REGION)

    def knows(self, name: str | None) -> bool:
        return self.is_region(name) or self.value(name) is not None
