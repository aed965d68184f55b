"""The folder that `predict` fills: the results of one model at one threshold, with a row for each slide."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import OutputFolder, absolute
from fewslide.slides.slide import Slide
from fewslide.study.naming import folded
from fewslide.study.sorting import GEOJSON, OUTPUTS
from fewslide.study.table import FaultyRow, Row

SUMMARY = "summary.csv"
NOT_PREDICTED = "not predicted"
Rows = list[dict[str, Any]]


class PredictionFolder:
    """The results of `predict`. `maker` holds the columns that name the model, threshold and version.

    The ledger has an entry for each slide under the stem of its files. The QuPath import script reads it.
    Its "failures" are the rows of the summary for those slides of a study that have no result.
    """

    def __init__(self, folder: OutputFolder, maker: Mapping[str, Any]) -> None:
        folder.require_free(folder.with_workbook(SUMMARY))
        self._folder, self._maker = folder, dict(maker)
        for stem in list(self._entries):
            if not self._files(stem):
                folder.remember("slides", stem, value=None)
        self._stem_of_path = {entry.get("path"): stem for stem, entry in self._entries.items()}
        self._owners = {folded(stem): (stem, entry["key"]) for stem, entry in self._entries.items()}
        self._claimed: dict[str, dict[str, Any]] = {}
        """What identifies each slide of this command."""
        self._names: dict[str, dict[str, str]] = {}
        """The case and site of each."""

    @property
    def _entries(self) -> Mapping[str, Any]:
        return self._folder.memory.get("slides", {})

    def _files(self, stem: str) -> list[str]:
        return [stem + suffix for suffix in OUTPUTS if (self._folder.path / (stem + suffix)).exists()]

    def claim(self, slide: Slide, row: Row | None = None) -> str:
        """Return the stem of a slide's files. A rescan keeps its path's stem, and a namesake gets a hash."""
        stem = self._stem_of_path.get(absolute(slide.path))
        if stem is None or (stem in self._claimed and self._owners[folded(stem)][1] != slide.key):
            stem, key = self._owners.get(folded(slide.path.stem), (slide.path.stem, slide.key))
            stem = stem if key == slide.key else f"{slide.path.stem}-{slide.key[:8]}"
        self._owners[folded(stem)] = stem, slide.key
        identity = _identity(slide)
        if not (row and self._is_done(stem, identity)):  # A study's corrected slides are left as they are.
            self._folder.require_free(stem + suffix for suffix in OUTPUTS)
        self._claimed.setdefault(stem, identity)
        self._names[stem] = _names(row) if row else self._entries.get(stem, {}).get("names", {})
        return stem

    def clear_outdated(self, stems: Collection[str]) -> list[str]:
        """Delete the results that the claimed `stems` will contradict, and return those still to predict."""
        others = [
            s for s, entry in self._entries.items() if s not in stems and entry.get("maker") != self._maker
        ]
        if others:
            names = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
            raise InputError(
                f"{self._folder.path} holds results of another model, threshold or version of fewslide, for "
                f"slides that would not be predicted again: {names}. Choose another output folder, give "
                "those slides too, or delete their files."
            )
        due = [stem for stem in stems if not self._is_done(stem, self._claimed[stem])]
        for stem in self._entries.keys() & due:
            self._delete(stem)
        for stem in self._entries.keys() & stems:
            self._rename(stem, self._names[stem])
        return due

    def _rename(self, stem: str, names: Mapping[str, str]) -> None:
        if self._entries[stem].get("names", {}) != names:
            self._folder.remember("slides", stem, "names", value=names)

    def clear_if_replaced(self, path: Path) -> None:
        """Delete the results of the file that was at `path`, if another, unusable one is there now."""
        entry = self._entries.get(self._stem_of_path.get(absolute(path), ""))
        if entry and path.is_file() and path.stat().st_size != entry.get("bytes", path.stat().st_size):
            self._delete(self._stem_of_path[absolute(path)])

    def _delete(self, stem: str) -> None:
        self._folder.remove([*self._folder.with_workbook(SUMMARY), *(stem + suffix for suffix in OUTPUTS)])
        self._folder.remember("slides", stem, value=None)

    def _is_done(self, stem: str, identity: dict[str, Any]) -> bool:
        entry = self._entries.get(stem, {})
        wanted = identity | {"maker": self._maker, "files": self._files(stem)}
        return (
            all(entry.get(key) == wanted[key] for key in wanted)
            and not entry["rows"][0]["unreadable regions"]
        )

    def add(self, stem: str, written: Path, rows: Rows) -> None:
        """Move a slide's files in from `written`. The GeoJSON comes last, and marks the slide as done."""
        names = [stem + suffix for suffix in OUTPUTS if (written / (stem + suffix)).exists()]
        self._folder.remove([stem + suffix for suffix in OUTPUTS])
        entry = {"maker": self._maker, "files": names, "rows": [row | self._maker for row in rows]}
        self._folder.remember(
            "slides", stem, value=self._claimed[stem] | entry | {"names": self._names[stem]}
        )
        for name in reversed(names):
            with self._folder.writing(name) as path:
                (written / name).replace(path)

    def rows(self, stem: str) -> Rows:
        """Return a slide's rows of the summary, or none if its GeoJSON is gone."""
        if stem not in self._entries or not (self._folder.path / (stem + GEOJSON)).exists():
            return []
        entry = self._entries[stem]
        start = {"slide": "", "case": "", "site": "", "path": entry.get("path", "")} | entry.get("names", {})
        return [start | row for row in entry["rows"]]

    def record_failures(self, rows: Sequence[FaultyRow]) -> None:
        """Give each row a place in the summary, instead of the failures of an earlier command.

        A slide that was predicted and then moved away, as to an archive, keeps its results.
        """
        failures = []
        for row in rows:
            path = absolute(row.path) if row.path else ""
            stem = self._stem_of_path.get(path, "")
            if self.rows(stem) and not os.path.lexists(path):
                self._rename(stem, _names(row))
                continue
            named = {"slide": Path(row.name).name, **_names(row), "path": path}
            failures.append(named | {"flags": NOT_PREDICTED, "note": row.reason} | self._maker)
        self._folder.remember("failures", value=failures)

    def forget_mended_failures(self) -> None:
        done = {identity["path"] for stem, identity in self._claimed.items() if self.rows(stem)}
        if failures := self._folder.memory.get("failures"):
            self._folder.remember("failures", value=[row for row in failures if row["path"] not in done])

    def write_summary(self) -> None:
        failures = self._folder.memory.get("failures", [])
        given = {identity["path"] for stem, identity in self._claimed.items() if self.rows(stem)}
        failed = {failure["path"] for failure in failures} - given
        stems = [stem for stem, entry in self._entries.items() if entry.get("path") not in failed]
        if rows := [row for stem in stems for row in self.rows(stem)] + failures:
            self._folder.write_table(SUMMARY, rows)
        else:
            self._folder.remove(self._folder.with_workbook(SUMMARY))


def _identity(slide: Slide) -> dict[str, Any]:
    status = slide.path.stat()
    return {
        "key": slide.key,
        "path": absolute(slide.path),
        "size": list(slide.size),
        "bytes": status.st_size,
        "modified": status.st_mtime_ns,
        "mpp": slide.mpp,
    }


def _names(row: Row | FaultyRow) -> dict[str, str]:
    return {"case": row.case, "site": row.site}
