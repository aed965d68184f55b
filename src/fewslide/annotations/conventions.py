"""What a study says about its annotation files: the names of classes, and where to look for them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED

REGION, IGNORE = "Region*", "Ignore*"
REJECTED = "Rejected*"
"""The class of a detection that someone has looked at, and found to be no object."""
EMPTY = "Empty*"
"""The class of a region that someone has searched, and found nothing in."""
LabelField = Literal["auto", "layer", "attribute", "text", "colour"]
Origin = Literal["auto", "bounds", "canvas"]

_NUMBER = r"(?:[#(.:]*\d+[a-z]?\)?)?"
_REGIONS = re.compile(
    r"(?:region\*(?::.*)?|empty\*|[ra]ois?|regions?|(?:region|area)s?ofinterest|fovs?|fieldofview|hpf|hotspot"
    r"|countingframe|(?:(?:fully)?annotated|annotation|labell?ed|analysis|counting|training)"
    rf"(?:area|region|roi)s?){_NUMBER}"
)
_BOUNDARIES = re.compile(rf"(?:tumou?r(?:bed|bulk)|tissue(?:outline|boundary|border)){_NUMBER}")
_IGNORED = re.compile(
    r".*\*(?::.*)?|rejected|(?:ignored?|excluded?|exclusions?|unlabell?ed|unannotated|notannotated"
    rf"|do(?:n['\u2019]?t|not)(?:care|use))(?:area|region|zone)?s?{_NUMBER}"
)
"""QuPath ignores every class that ends in a star. LabelMe's `__ignore__` is among the others."""


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """A class name without what people vary in typing it: case, spaces, hyphens and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]|-(?=\w)", "", name)  # A closing minus, as in "CD8-", has a meaning.


@dataclass(frozen=True)
class Conventions:
    """Maps names in annotation files to classes and roles. The study's names override the usual roles."""

    classes: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    label_field: LabelField = "auto"
    origin: Origin = "auto"

    @cached_property
    def _values(self) -> dict[str, int]:
        return {normalise_name(name): index for index, name in enumerate(self.classes)}

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {normalise_name(alias): normalise_name(name) for alias, name in self.aliases.items()}

    def _resolved(self, name: str | None) -> str:
        return self._renamed.get(normalise_name(name or ""), normalise_name(name or ""))

    def _has_role(self, name: str | None, role: re.Pattern[str]) -> bool:
        resolved = self._resolved(name)
        return resolved not in self._values and bool(role.fullmatch(resolved))

    def value(self, name: str | None) -> int | None:
        """The index of the class that a file's name means, UNLABELLED for an area to ignore, or None."""
        if self._has_role(name, _IGNORED) and not self.is_region(name):
            return UNLABELLED
        return self._values.get(self._resolved(name))

    def is_region(self, name: str | None) -> bool:
        """Whether the name marks an annotated region, as ROI and Tumor bed do, rather than a class."""
        return self._has_role(name, _REGIONS) or self.is_boundary(name)

    def is_boundary(self, name: str | None) -> bool:
        """Whether the name marks a region that need not be fully annotated, as Tumor bed does."""
        return self._has_role(name, _BOUNDARIES)

    def region_classes(self, name: str | None) -> frozenset[int]:
        """Return the classes that a region such as "Region*: a, b" is complete for, if not for all."""
        role, _, rest = (name or "").partition(":")
        if normalise_name(role) != normalise_name(REGION):
            return frozenset()
        names = [rest] if self.lists(rest) else re.split("[:,;]", rest)
        indices = {self._values.get(self._resolved(part)) for part in names}
        if None in indices and len(indices) > 1:
            raise InputError(f"the region {name!r} names something that is no class of the study.")
        is_partial = None not in indices and len(indices) < len(self.classes)
        return frozenset(index for index in indices if index is not None and is_partial)

    def lists(self, name: str | None) -> bool:
        """Whether the study itself has the name, as a class or an alias."""
        return normalise_name(name or "") in self._values or normalise_name(name or "") in self._renamed

    def knows(self, name: str | None) -> bool:
        return self.is_region(name) or self.value(name) is not None
