"""The files of a folder that were not used, each with its reason."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

MOST_NAMED = 40
"""The most unused files that are named in the terminal."""


class Unused:
    """The unused files and their reasons. A reason follows "is", as in "left out: a dead link"."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.reasons: dict[Path, str] = {}

    def add(self, path: Path, reason: str) -> None:
        self.reasons[path] = reason.removesuffix(".")

    def discard(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.reasons.pop(path, None)

    def rows(self) -> list[dict[str, str]]:
        """Return a table of every file and its reason."""
        return [{"file": self._name(path), "reason": self.reasons[path]} for path in sorted(self.reasons)]

    def notes(self, table: str | None = None) -> list[str]:
        """Return a note for each reason. With the name of a `table` that lists all files, they are short."""
        groups = defaultdict(list)
        for row in self.rows():
            groups[row["reason"]].append(row["file"])
        if not table:
            return [_note(names, reason, len(names)) for reason, names in groups.items()]
        largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:12]
        closing = f"{table} names all {len(self.reasons)} files that are not used, each with the reason."
        return [*(_note(names, reason, 3) for reason, names in largest), closing]

    def _name(self, path: Path) -> str:
        return (path.relative_to(self._folder) if self._folder in path.parents else path).as_posix()


def _note(names: list[str], reason: str, most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{', '.join(names[:most])}{more} {'are' if len(names) > 1 else 'is'} {reason}."
