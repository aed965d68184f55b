"""Matching different spellings of one patient, site or scanner."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

TCGA = re.compile(r"TCGA[-_. ](\w{2})[-_. ]((?=A|\w{0,3}\d)[A-Z0-9]{4})(?![A-Z0-9])", re.IGNORECASE)
"""A patient's barcode. Its groups are the codes of the site and of the patient."""
_BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")
"""Characters that show nothing, though Unicode does not class them as formatting."""
_LOOKALIKES = str.maketrans("авекмнорстухαβεζηικμνορτυχ", "abekmhopctyxabezhikmnoptyx")
"""Cyrillic and Greek letters whose capitals look like Latin ones."""


def visible_text(text: str) -> str:
    """Return `text` without invisible characters, and with single spaces."""
    text = " ".join(unicodedata.normalize("NFKC", _BLANKS.sub("", text)).split())
    return " ".join("".join(c for c in text if unicodedata.category(c) not in ("Cf", "Cc")).split())


def barcode_in(text: str) -> str | None:
    """Return the TCGA patient in the last part of a path that has a barcode. None if it has several."""
    for part in reversed(re.split(r"[/\\]", text)):
        if found := {f"TCGA-{site}-{patient}".upper() for site, patient in TCGA.findall(part)}:
            return found.pop() if len(found) == 1 else None
    return None


def case_key(text: str) -> str:
    """Return a key that is equal for all spellings of one patient, site or scanner.

    Capitals, spaces and punctuation do not count, except that a break between two numbers does:
    `P 01` is `p-01`, but `1-11` is not `11-1`. `1.0` is `1`, and a TCGA sample is its patient.
    """
    text = visible_text(text)
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", barcode_in(text) or text).casefold()
    kept = (
        str(unicodedata.decimal(c, c)) if c == "+" or unicodedata.category(c)[0] in "LMN" else "-"
        for c in text
    )
    return re.sub(r"(?<!\d)-|-(?!\d)", "", re.sub("-+", "-", "".join(kept))) or text


def lookalikes(cases: Iterable[str]) -> list[list[str]]:
    """Return the groups of cases that have different keys, but may well be one patient each.

    They differ in leading zeros, accents or alphabet, or one has a break in a number and the other none.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    keys = {case_key(case): case for case in cases}
    for key, case in keys.items():
        unbroken = key.replace("-", "")
        letters = unicodedata.normalize("NFD", unbroken if unbroken in keys else key).translate(_LOOKALIKES)
        groups[re.sub(r"[\u0300-\u036f]|(?<!\d)0+(?=\d)", "", letters)].append(case)
    return [group for group in groups.values() if len(group) > 1]
