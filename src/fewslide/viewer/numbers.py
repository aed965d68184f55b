"""The tables of slides and of cases, with the numbers that `measure` would give. It loads no PyTorch."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.files import atomic, digest, read_json, write_json
from fewslide.live.cache import BoundedFiles
from fewslide.measuring.columns import Column, columns_of
from fewslide.measuring.names import named_classes
from fewslide.measuring.predicted import Predictions
from fewslide.measuring.slide import Measured, Question, measure_slide
from fewslide.outputs.prediction_folder import NOT_PREDICTED
from fewslide.study.sorting import GEOJSON
from fewslide.study.table import FaultyRow, Row
from fewslide.version import VERSION

CACHE_BYTES = 1 << 20
"""About 10,000 slides."""


class Numbers:
    """The tables for a study's rows and, if given, a folder of its predictions. Thread-safe.

    Most numbers come at once from the predictions' summary. After `start`, a thread measures the slides
    whose summary will not do: those with several sections, which may be serial, and those edited by hand.
    """

    def __init__(
        self,
        rows: Sequence[Row | FaultyRow],
        predictions: Path | None = None,
        cache_folder: Path | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._rows, self._cache_folder = list(rows), cache_folder
        self._cached = cache_folder and BoundedFiles(cache_folder, "numbers-*.json", CACHE_BYTES)
        self._columns: list[Column] = []
        self._measured: dict[Row | FaultyRow, Measured] = {}
        self._gaps: dict[Row | FaultyRow, str] = {
            row: row.reason for row in rows if isinstance(row, FaultyRow)
        }
        self._unchecked: list[Row] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._check_all, name="numbers", daemon=True)
        self._has_predictions = predictions is not None
        usable = [row for row in rows if isinstance(row, Row)]
        if predictions and usable:
            self._source = Predictions(predictions, usable, aliases or {})
            self._question = Question([self._source], named_classes([self._source]), None, "auto", [], 1.0)
            self._columns = [each for each in columns_of(self._question) if self._is_shown(each)]
            for row in usable:
                self._take_summary(row)

    def start(self) -> None:
        """Begin to measure in the background, unless that was done."""
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()

    def wait(self) -> None:
        """Return when nothing is pending."""
        self.start()
        self._thread.join()

    def close(self) -> None:
        self._closed.set()
        self.wait()

    def tables(self, has_marks: Callable[[Row], bool] = lambda row: False) -> dict[str, Any]:
        """Return `columns`, `slides`, `cases` and `pending`, ready for JSON.

        Each column has a `name`, and says whether it `is_share`. `slides` follow the given rows. A slide or
        case has `name`, `case`, `site`, `split`, `annotated`, `flags`, `gap`, and `numbers` by column, which
        are None where unknown. A case also has `slides`, as indices, and `slides_measured`.
        `pending` counts the slides whose numbers may yet come or change.
        """
        with self._lock:
            measured, gaps, pending = dict(self._measured), dict(self._gaps), len(self._unchecked)
        slides, by_case = [], defaultdict[str, list[int]](list)
        for index, row in enumerate(self._rows):
            by_case[row.case].append(index)
            is_unpredicted = self._has_predictions and row in gaps
            slides.append(
                {
                    "name": row.name,
                    "case": row.case,
                    "site": row.site,
                    "split": row.split if isinstance(row, Row) else "",
                    "annotated": isinstance(row, Row) and bool(row.annotations or has_marks(row)),
                    "flags": measured[row].flags if row in measured else [NOT_PREDICTED] * is_unpredicted,
                    "gap": gaps.get(row, ""),
                    "numbers": self._numbers([measured[row]] if row in measured else []),
                }
            )
        cases = []
        for indices in by_case.values():
            rows = [self._rows[index] for index in indices]
            is_whole = all(row in measured or row in gaps for row in rows)
            pooled = [measured[row] for row in rows if row in measured and is_whole]
            totals = {"slides": indices, "slides_measured": len(pooled), "numbers": self._numbers(pooled)}
            cases.append(_case_of([slides[index] for index in indices]) | totals)
        columns = [{"name": column.name, "is_share": column.is_share} for column in self._columns]
        return {"columns": columns, "slides": slides, "cases": cases, "pending": pending}

    def _is_shown(self, column: Column) -> bool:
        """A detector's summary has neither the tissue's area nor the objects' sizes."""
        return not self._source.has_objects or column.name.endswith(("objects", " count", " share"))

    def _numbers(self, slides: Sequence[Measured]) -> dict[str, float | None]:
        return {column.name: column.value(slides) for column in self._columns}

    def _take_summary(self, row: Row) -> None:
        found, source = self._source.found[row], self._source
        if not found.rows:
            self._gaps[row] = found.reason
            return
        self._unchecked.append(row)
        summary, unit = found.rows[0], "count" if source.has_objects else "mm2"
        amounts = [
            summary.get(f"{name} {unit} (class)", summary[f"{name} {unit}"]) for name in source.classes
        ]
        if len(found.rows) == 1 and any(amounts):
            flags = [flag for flag in (summary.get("flags") or "").split("; ") if flag]
            self._measured[row] = _measured(row, 0 if source.has_objects else sum(amounts), amounts, flags)

    def _check_all(self) -> None:
        for row in sorted(self._unchecked, key=self._measured.__contains__):
            if self._closed.is_set():
                return
            try:
                with explaining_lack_of_memory():
                    is_final = row in self._measured and not self._source.found[row].is_corrected
                    measured, gap = self._measured[row] if is_final else self._measure(row), ""
            except (InputError, OSError) as error:
                gap = str(error)
            with self._lock:
                if gap:
                    self._gaps[row] = gap
                    self._measured.pop(row, None)
                else:
                    self._measured[row] = measured
                self._unchecked.remove(row)

    def _measure(self, row: Row) -> Measured:
        """Measure a slide as `measure` does, or recall the result."""
        found = self._source.found[row]
        status = found.files[GEOJSON].stat()
        key = digest(
            [VERSION, row.slide.key, row.slide.mpp, found.digests, status.st_size, status.st_mtime_ns]
        )
        path = self._cache_folder and self._cache_folder / f"numbers-{key}.json"
        with suppress(InputError, TypeError):
            if path and self._cached:
                self._cached.note_use(path)
                return _measured(row, *read_json(path))
        result = measure_slide(row, self._question)
        kept = result.tissue_mm2, result.amounts[0].tolist(), result.flags
        with suppress(OSError):  # A full disk only costs time at the next start.
            if path and self._cached:
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic(path) as temporary:
                    write_json(temporary, kept)
                self._cached.note_use(path)
        return _measured(row, *kept)


def _measured(row: Row, tissue_mm2: float, amounts: list[float], flags: list[str]) -> Measured:
    return Measured(row.slide.mpp, tissue_mm2, [np.array(amounts)], {}, {}, 1, 0, flags=flags)


def _case_of(slides: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def distinct(key: str) -> str:
        return "; ".join(dict.fromkeys(slide[key] for slide in slides if slide[key]))

    return {
        "name": distinct("case"),
        **{key: distinct(key) for key in ("case", "site", "split")},
        "annotated": any(slide["annotated"] for slide in slides),
        "flags": list(dict.fromkeys(flag for slide in slides for flag in slide["flags"])),
        "gap": " ".join(f"{slide['name']}: {slide['gap']}" for slide in slides if slide["gap"]),
    }
