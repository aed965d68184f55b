"""Guessing cases, sites and splits from the paths of slides."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fewslide.study.cases import TCGA, barcode_in
from fewslide.study.naming import bare_name, is_named_by_folder

_TEST, _TRAIN = (
    re.compile(r"ts|test(ing)?([\s_-]?(set|data))?"),
    re.compile(r"tr|train(ing)?([\s_-]?(set|data))?"),
)
_NO_SITE = re.compile(
    rf"|\.\.|data|(un)?(annotated|labell?ed)|val(id(ation)?)?|{_TEST.pattern}|{_TRAIN.pattern}"
)


def fill_from_paths(rows: list[dict[str, str]], notes: list[str]) -> None:
    """Fill in the empty case, site and split cells of each row."""
    slides = [Path(row["slide"]) for row in rows]
    folders = [slide.parent.parts for slide in slides]
    slides_in = Counter(folders)
    own = {slide.parent.parts for slide in slides if is_named_by_folder(slide, slide.stem)}
    sites = _sites([parts[:-1] if parts in own and slides_in[parts] == 1 else parts for parts in folders])
    for row, parts, site in zip(rows, folders, sites, strict=True):
        barcode = barcode_in(row["slide"])
        row["split"] = row["split"] or next(filter(None, map(_split, parts)), "train")
        row["case"] = row["case"] or barcode or ""
        row["site"] = row["site"] or site or (f"TSS-{barcode.split('-')[1]}" if barcode else "")
    if any(sites):
        notes.append(f"Folders were taken for sites: {', '.join(sorted(set(filter(None, sites))))}.")


def _split(folder: str) -> str | None:
    name = _role(folder)
    return "test" if _TEST.fullmatch(name) else "train" if _TRAIN.fullmatch(name) else None


def _role(folder: str) -> str:
    """Return a folder's bare name. Tr and Ts are nnU-Net's only after a word such as images."""
    return f"{folder} site" if folder.casefold() in ("tr", "ts") else bare_name(folder)


def _sites(folders: Sequence[Sequence[str]]) -> list[str]:
    """Return each slide's site: the first folder in which the paths differ, if it takes few values."""
    names = [[part for part in parts if not _NO_SITE.fullmatch(_role(part))] for parts in folders]
    for depth in range(max(map(len, names))):
        sites = [parts[depth] if depth < len(parts) else "" for parts in names]
        if len(set(sites)) > max(len(sites) / 3, 8) or any(map(TCGA.search, sites)):
            break
        if len(set(sites)) > 1:
            return sites
    return [""] * len(folders)
