"""The folder that `predict` fills: the results of one model at one threshold, with a row for each slide."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import OutputFolder, write_csv
from fewslide.slides.slide import Slide
from fewslide.study.naming import folded
from fewslide.study.sorting import GEOJSON, OUTPUTS

SUMMARY = "summary.csv"
Rows = list[dict[str, Any]]


class PredictionFolder:
    """The results of `predict`. `maker` holds the columns that name the model, threshold and version.

    The ledger has an entry for each slide under the stem of its files. The QuPath import script reads it.
    """

    def __init__(self, folder: OutputFolder, maker: Mapping[str, Any]) -> None:
        folder.require_free([SUMMARY])
        self._folder, self._maker = folder, dict(maker)
        for stem in list(self._entries):
            if not self._files(stem):
                folder.remember("slides", stem, value=None)
        self._stem_of_path = {entry.get("path"): stem for stem, entry in self._entries.items()}
        self._owners = {folded(stem): (stem, entry["key"]) for stem, entry in self._entries.items()}
        self._claimed: dict[str, dict[str, Any]] = {}
        """What identifies each slide of this command."""

    @property
    def _entries(self) -> Mapping[str, Any]:
        return self._folder.memory.get("slides", {})

    def _files(self, stem: str) -> list[str]:
        return [stem + suffix for suffix in OUTPUTS if (self._folder.path / (stem + suffix)).exists()]

    def claim(self, slide: Slide) -> str:
        """Return the stem of a slide's files. A rescan keeps its path's stem, and a namesake gets a hash."""
        stem = self._stem_of_path.get(_absolute(slide.path))
        if stem is None or (stem in self._claimed and self._owners[folded(stem)][1] != slide.key):
            stem, key = self._owners.get(folded(slide.path.stem), (slide.path.stem, slide.key))
            stem = stem if key == slide.key else f"{slide.path.stem}-{slide.key[:8]}"
        self._owners[folded(stem)] = stem, slide.key
        self._folder.require_free(stem + suffix for suffix in OUTPUTS)
        self._claimed.setdefault(stem, _identity(slide))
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
        due = [stem for stem in stems if not self._is_done(stem)]
        for stem in self._entries.keys() & due:
            self._delete(stem)
        return due

    def clear_if_replaced(self, path: Path) -> None:
        """Delete the results of the file that was at `path`, if another, unusable one is there now."""
        entry = self._entries.get(self._stem_of_path.get(_absolute(path), ""))
        if entry and path.is_file() and path.stat().st_size != entry.get("bytes", path.stat().st_size):
            self._delete(self._stem_of_path[_absolute(path)])

    def _delete(self, stem: str) -> None:
        self._folder.remove([SUMMARY, *(stem + suffix for suffix in OUTPUTS)])
        self._folder.remember("slides", stem, value=None)

    def _is_done(self, stem: str) -> bool:
        entry = self._entries.get(stem, {})
        wanted = self._claimed[stem] | {"maker": self._maker, "files": self._files(stem)}
        return (
            all(entry.get(key) == wanted[key] for key in wanted)
            and not entry["rows"][0]["unreadable regions"]
        )

    def add(self, stem: str, written: Path, rows: Rows) -> None:
        """Move a slide's files in from `written`. The GeoJSON comes last, and marks the slide as done."""
        names = [stem + suffix for suffix in OUTPUTS if (written / (stem + suffix)).exists()]
        self._folder.remove([stem + suffix for suffix in OUTPUTS])
        entry = {"maker": self._maker, "files": names, "rows": [row | self._maker for row in rows]}
        self._folder.remember("slides", stem, value=self._claimed[stem] | entry)
        for name in reversed(names):
            with self._folder.writing(name) as path:
                (written / name).replace(path)

    def rows(self, stem: str) -> Rows:
        """Return a slide's rows of the summary, or none if its GeoJSON is gone."""
        is_there = stem in self._entries and (self._folder.path / (stem + GEOJSON)).exists()
        return self._entries[stem]["rows"] if is_there else []

    def write_summary(self) -> None:
        if rows := [row for stem in self._entries for row in self.rows(stem)]:
            with self._folder.writing(SUMMARY) as path:
                write_csv(path, rows)
        else:
            self._folder.remove([SUMMARY])


def _identity(slide: Slide) -> dict[str, Any]:
    status = slide.path.stat()
    return {
        "key": slide.key,
        "path": _absolute(slide.path),
        "size": list(slide.size),
        "bytes": status.st_size,
        "modified": status.st_mtime_ns,
        "mpp": slide.mpp,
    }


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 Links stay as the user has them.
