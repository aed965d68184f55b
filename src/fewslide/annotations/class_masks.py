"""Finding the files of a slide that has a mask for each class."""

import re
import time
from bisect import bisect_left
from functools import lru_cache
from pathlib import Path

CLASS_PLACEHOLDER = "{class}"


def class_masks(path: Path) -> dict[str, Path]:
    """Return the files that `path` matches, by the name that stands for CLASS_PLACEHOLDER in each."""
    first = next((index for index, part in enumerate(path.parts) if CLASS_PLACEHOLDER in part), None)
    if first is None:
        return {}
    folder, pieces = Path(*path.parts[:first]), path.parts[first].split(CLASS_PLACEHOLDER)
    if not folder.is_dir():
        return {}
    pattern = re.compile(re.escape(pieces[0]) + "(.+)" + r"(?:\1)".join(map(re.escape, pieces[1:])))
    matches = map(pattern.fullmatch, _entries(folder, pieces[0], pieces[-1]))
    names = sorted(match[1] for match in matches if match)
    files = {name: Path(str(path).replace(CLASS_PLACEHOLDER, name)) for name in names}
    return {name: file for name, file in files.items() if file.is_file()}


def _entries(folder: Path, start: str, end: str) -> list[str]:
    """Return the names in a folder that have this start, or those with this end if they are fewer."""
    changed = folder.stat().st_mtime
    is_settled = abs(time.time() - changed) > 2  # A file system's clock may tick that slowly.
    forwards, backwards = (_listing if is_settled else _listing.__wrapped__)(folder.absolute(), changed)
    starting, ending = _starting_with(forwards, start), _starting_with(backwards, end[::-1])
    if len(starting) <= len(ending):
        return [forwards[index] for index in starting]
    return [backwards[index][::-1] for index in ending]


def _starting_with(names: list[str], start: str) -> range:
    return range(bisect_left(names, start), bisect_left(names, start + "\U0010ffff"))


@lru_cache(maxsize=64)
def _listing(folder: Path, changed: float) -> tuple[list[str], list[str]]:
    """Return a folder's sorted names, and the same spelt backwards. One folder serves many rows."""
    names = [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]
    return sorted(names), sorted(name[::-1] for name in names)
