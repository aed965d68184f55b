"""Finding the results of a study's slides in a folder that `predict` wrote."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fewslide.errors import InputError
from fewslide.files import absolute, file_digest, recall, written_digests
from fewslide.study.sorting import GEOJSON, OUTPUTS
from fewslide.study.table import Row


@dataclass(frozen=True)
class FoundPrediction:
    status: Literal["done", "partial", "outdated", "failed", "missing"]
    """Only "done" and "partial", which is for a partly unreadable slide, come with files and rows."""
    reason: str = ""
    """Why there is no result, and the way out."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """The slide's files by their ending, such as `GEOJSON` and `MASK` of `study.sorting`."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The slide's rows of the summary, without the case, site and path, which the study gives."""
    digests: list[str] = field(default_factory=list)
    """Those of the GeoJSON as `predict` wrote it."""

    @property
    def is_corrected(self) -> bool:
        """Whether the GeoJSON was edited, so that the mask and the rows no longer agree with it."""
        return GEOJSON in self.files and file_digest(self.files[GEOJSON]) not in self.digests


def find_predictions(folder: Path, rows: Iterable[Row]) -> dict[Row, FoundPrediction]:
    """Return each row's results. Slides are matched by content, so they and the folder may have moved."""
    memory, digests = recall(folder), written_digests(folder)
    if not memory.keys() & {"slides", "failures"}:
        raise InputError(
            f"{folder} holds no results of `fewslide predict`. Give the whole folder that it wrote, with "
            "the hidden file .fewslide.json."
        )
    entries = {s: e for s, e in memory.get("slides", {}).items() if (folder / (s + GEOJSON)).exists()}
    failures = {failure["path"]: failure["note"] for failure in memory.get("failures", [])}
    paths = {entry.get("path") for entry in entries.values()}
    stems_of_key = defaultdict(list)
    for stem, entry in entries.items():
        stems_of_key[entry["key"]].append(stem)

    def find(row: Row) -> FoundPrediction:
        path, stems = absolute(row.slide.path), stems_of_key[row.slide.key]
        mpps = {stem: entries[stem]["rows"][0]["slide mpp"] for stem in stems}
        if usable := [stem for stem in stems if math.isclose(mpps[stem], row.slide.mpp, rel_tol=1e-3)]:
            stem = next((stem for stem in usable if entries[stem].get("path") == path), usable[-1])
            files = {end: file for end in OUTPUTS if (file := folder / (stem + end)).exists()}
            summary = entries[stem]["rows"]
            status: Literal["done", "partial"] = "partial" if summary[0]["unreadable regions"] else "done"
            return FoundPrediction(status, "", files, summary, digests.get(stem + GEOJSON, []))
        if path in failures:
            return FoundPrediction("failed", failures[path])
        if stems:
            cause = f"it was predicted at {mpps[stems[0]]:g} µm/px, but the study has {row.slide.mpp:g}."
            return FoundPrediction("outdated", f"{cause} Predict it again.")
        if path in paths:
            return FoundPrediction("outdated", "the file changed after it was predicted. Predict it again.")
        return FoundPrediction("missing", f"{folder} holds no result for it. Run `fewslide predict` on it.")

    return {row: find(row) for row in rows}
