"""Telling from class names which is the tumour, the stroma, or glass."""

import re
from collections.abc import Sequence

from fewslide.annotations.conventions import normalise_name

_TUMOUR = re.compile(r"tumou?r|carcinom|cancer|malignan|neoplas|metasta|sarcom|melanom|lymphom|gliom|blastom")
_BESIDE_TUMOUR = re.compile(
    r"^(?:no|peri|pre)|strom|necro|bed|margin|free|infiltr|lymphocyt|immune|associated|adjacent|benign|normal"
)
"""As in "Non-tumour", "Tumor stroma" and "Tumour-infiltrating lymphocytes"."""
_CATCH_ALL = ("background", "glass", "other")


def tumour_classes(classes: Sequence[str]) -> list[int]:
    """The indices of the classes that are tumour itself, the shortest name first."""
    names = list(map(normalise_name, classes))
    found = [i for i, name in enumerate(names) if _TUMOUR.search(name) and not _BESIDE_TUMOUR.search(name)]
    return sorted(found, key=lambda index: len(names[index]))


def catch_all_classes(classes: Sequence[str], fill_class: str | None) -> list[int]:
    """The indices of the classes whose labels may lie on bare glass."""
    return [
        i
        for i, name in enumerate(classes)
        if normalise_name(name) in (*_CATCH_ALL, normalise_name(fill_class or ""))
    ]


def default_expert_classes(classes: Sequence[str], fill_class: str | None) -> list[int]:
    """Return the tumour classes, then the others named "tumour ..." or, without those, all tissue."""
    names, catch_all = list(map(normalise_name, classes)), catch_all_classes(classes, fill_class)
    named = sorted(
        (i for i, name in enumerate(names) if name.startswith("tumo")), key=lambda i: len(names[i])
    )
    tissue = [index for index in range(len(names)) if index not in catch_all]
    return list(dict.fromkeys([*tumour_classes(classes), *(named or tissue)])) or [0]


def tumour_and_stroma(classes: Sequence[str]) -> tuple[int, int] | None:
    """The two classes of the tumour-stroma ratio, if their names leave no doubt."""
    names, tumours = list(map(normalise_name, classes)), tumour_classes(classes)
    tumours = [index for index in tumours if names[index] in ("tumor", "tumour")] or tumours
    stromas = [index for index, name in enumerate(names) if re.fullmatch(r"tumou?r:?stroma", name)]
    stromas = stromas or [index for index, name in enumerate(names) if name == "stroma"]
    return (tumours[0], stromas[0]) if len(tumours) == 1 and stromas else None
