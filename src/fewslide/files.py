"""Reading users' text files, and writing ours so that nothing is left half done or overwritten."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from fewslide.errors import InputError, located
from fewslide.spreadsheets import FORMULA_STARTS, MAX_WORKBOOK_ROWS, columns_of, misread_names, write_workbook

_LEDGER = ".fewslide.json"
_JOURNAL = ".fewslide.journal"
"""Changes since the ledger was saved, a line each. Saving the ledger for every file takes quadratic time."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror}).") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is not valid JSON ({error}). Export it again.") from error


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    path.write_bytes(csv_text(rows).encode())


def safe_cell(value: Any) -> Any:
    """Return a CSV cell that a spreadsheet does not take for a formula."""
    formula = isinstance(value, str) and value.startswith(FORMULA_STARTS)
    return f"'{value}" if formula else value


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV text that Excel opens as UTF-8, and in which it takes no cell for a formula."""
    columns = columns_of(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(safe_cell, columns))
    writer.writerows([safe_cell(row.get(column)) for column in columns] for row in rows)
    return "\ufeff" + text.getvalue()


def _workbook_of(name: str) -> str:
    return name.removesuffix(".csv") + ".xlsx"


def absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 Links stay as the user has them.


def digest(value: Any) -> str:
    """Return a short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has succeeded."""
    temporary = path.with_name(f".partial-{path.name}")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def recall(folder: Path) -> dict[str, Any]:
    """Return the `memory` of an output folder, or {} for any other folder."""
    return _read_ledger(folder)["memory"]


def written_digests(folder: Path) -> dict[str, list[str]]:
    """Return the hashes that each file of an output folder may have, if nobody has edited it."""
    return _read_ledger(folder)["files"]


def _read_ledger(folder: Path) -> dict[str, Any]:
    """Return the ledger, with the changes in its journal applied."""
    with located(folder / _LEDGER):
        ledger = read_json(folder / _LEDGER) if (folder / _LEDGER).exists() else {"files": {}, "memory": {}}
    journal = (folder / _JOURNAL).read_bytes() if (folder / _JOURNAL).exists() else b""
    for line in journal.split(b"\n")[:-1]:  # A kill may have cut the last line short.
        _assign(ledger, *json.loads(line))
    return ledger


def _assign(table: dict[str, Any], keys: Sequence[str], value: Any) -> None:
    for key in keys[:-1]:
        table = table.setdefault(key, {})
    if value is None:
        table.pop(keys[-1], None)
    else:
        table[keys[-1]] = value


def create(files: Mapping[Path, str | bytes]) -> None:
    """Write files that are the user's from then on: all of them, or none if one would be overwritten."""
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
    for path, data in contents.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data):
            raise InputError(f"{path} is there already, and would be overwritten. Move it, or delete it.")
    for path, data in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary:
            temporary.write_bytes(data)


class OutputFolder:
    """A folder of results, held by one command at a time.

    A ledger records the hash of each file written. A file that is not in it, or was edited since,
    such as a prediction corrected in QuPath, is never overwritten. The ledger also keeps `memory`
    for the next command that uses the folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".fewslide.lock")
        self._ledger: dict[str, Any] = {}

    def __enter__(self) -> Self:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give a folder for the results.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"{self.path} is in use by another fewslide command. Wait for it, or choose another folder."
            ) from error
        self._ledger = _read_ledger(self.path)
        self._absorb_journal()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._absorb_journal()
        finally:
            self._lock.release()

    @property
    def memory(self) -> Mapping[str, Any]:
        return self._ledger["memory"]

    def remember(self, *keys: str, value: Any) -> None:
        """Set `memory[key][key]...` to the value, or delete it if that is None. It survives a kill."""
        self._record(["memory", *keys], value)

    def require_free(self, names: Iterable[str]) -> None:
        for name in names:
            target = self.path / name
            ours = self._ledger["files"].get(name, [])
            if target.exists() and (target.is_dir() or file_digest(target) not in ours):
                raise InputError(
                    f"{target} was not written by fewslide, or has been edited since, and would be "
                    "overwritten. Move it, or choose another output folder."
                )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        self.require_free([name])
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic(target) as temporary:
            yield temporary
            # Both hashes are recorded, because a kill may come before or after the file is replaced.
            self._record(
                ["files", name], [file_digest(file) for file in (target, temporary) if file.exists()]
            )

    def write_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Write a CSV file and, if a spreadsheet would change a name in it such as 007, a workbook too."""
        self.remove(self.with_workbook(name)[1:])
        with self.writing(name) as path:
            write_csv(path, rows)
        if len(rows) <= MAX_WORKBOOK_ROWS and misread_names(rows):
            with self.writing(_workbook_of(name)) as path:
                write_workbook(path, {Path(name).stem[:31]: rows})

    def with_workbook(self, name: str) -> list[str]:
        """Return a file's name, and its workbook's if we wrote one. A user's own workbook is no obstacle."""
        return [name, _workbook_of(name)] if _workbook_of(name) in self._ledger["files"] else [name]

    def remove(self, names: Sequence[str]) -> None:
        """Delete earlier results of ours that the new ones would contradict."""
        self.require_free(names)
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def _record(self, keys: Sequence[str], value: Any) -> None:
        with (self.path / _JOURNAL).open("ab") as journal:
            journal.write(json.dumps([keys, value]).encode() + b"\n")
            journal.flush()
            os.fsync(journal.fileno())
        _assign(self._ledger, keys, value)

    def _absorb_journal(self) -> None:
        if (self.path / _JOURNAL).exists():
            with atomic(self.path / _LEDGER) as temporary:
                temporary.write_text(json.dumps(self._ledger), encoding="utf-8")
            (self.path / _JOURNAL).unlink()
