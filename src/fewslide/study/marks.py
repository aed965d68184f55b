"""A study's marks folder: a GeoJSON file for each marked slide, and the settings that the viewer added."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from filelock import FileLock
from pydantic import Field, ValidationError

from fewslide.annotations.conventions import Conventions, normalise_name
from fewslide.annotations.marks import MAX_NAME_LENGTH, Mark, checked
from fewslide.annotations.shapes import STROKE_WIDTH
from fewslide.errors import InputError, located
from fewslide.files import atomic, read_json
from fewslide.slides.slide import Slide
from fewslide.study.fields import MAX_CLASSES, Mpp, Section
from fewslide.study.study_file import STUDY, read_study_file
from fewslide.study.table import resolve

if TYPE_CHECKING:
    from fewslide.annotations.marks_file import MarksFile

SETTINGS = "added-settings.json"
_SUFFIX = ".marks"
_FILE = re.compile(r"(?!\.).*\.(?P<key>[0-9a-f]{16})\.(?i:geojson)")
_LOCK_SECONDS = 30


class _Added(Section):
    task: Literal["segment", "detect"] | None = None
    mpp: Mpp | None = None
    classes: list[Annotated[str, Field(min_length=1)]] = []


@dataclass(frozen=True)
class MarkStore:
    """Reads and changes a study's marks. Any number of threads and processes may do so at once."""

    folder: Path
    own: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The settings in the study's own file, not yet validated."""
    _written: dict[bytes, MarksFile] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The file last written, by its content, so that the next stroke need not parse it again."""

    @classmethod
    def of_study(cls, path: Path, own: Mapping[str, Any] | None = None) -> Self:
        """Return the store of a study file, which need not exist yet. `own` saves reading the file."""
        path = path / STUDY if path.is_dir() else path
        if own is None:
            with located(path):
                own = read_study_file(path) if path.exists() else {}
        name = own.get("marks")
        is_named = isinstance(name, str) and name.strip()
        return cls(resolve(path.parent, str(name).strip()) if is_named else path.with_suffix(_SUFFIX), own)

    def files(self) -> dict[str, Path]:
        """Return the file of each marked slide, by `Slide.key`."""
        found: dict[str, Path] = {}
        for path in sorted(self.folder.iterdir()) if self.folder.is_dir() else ():
            if (match := _FILE.fullmatch(path.name)) and found.setdefault(match["key"], path) != path:
                raise InputError(
                    f"{found[match['key']]} and {path.name} both hold the marks of one slide. "
                    "Merge them in QuPath, or move one away."
                )
        return found

    def has_marks(self) -> bool:
        return any(len(_parse(path)) for path in self.files().values())

    def path(self, slide: Slide) -> Path:
        """Return where a slide's marks are, or will be. The hash of its content counts, and not its name."""
        ending = f".{slide.key}.geojson"
        if self.folder.is_dir() and any(name.lower().endswith(ending) for name in os.listdir(self.folder)):  # noqa: PTH208
            with suppress(KeyError):
                return self.files()[slide.key]
        return self.folder / ((slide.path.stem.lstrip(".")[:50] or "slide") + ending)

    def read(self, slide: Slide) -> list[Mark]:
        """Return a slide's marks, the lowest first, with their classes as the study now names them."""
        path = self.path(slide)
        return self.marks_in(_parse(path), slide) if path.exists() else []

    def change(
        self,
        slide: Slide,
        add: Sequence[Mark] = (),
        remove: Sequence[str] = (),
        colours: Mapping[str, Sequence[int]] | None = None,
    ) -> list[Mark]:
        """Remove marks by id, then add those whose ids are not there, and return all of the slide's marks.

        The change is on disk when this returns. After an OSError, as on a full disk, the file is as it was.
        `colours` are what QuPath shows the classes in.
        """
        new = [checked(mark, slide.size) for mark in add]
        if not new and not self.folder.is_dir():
            return []
        with self._locked():
            path = self.path(slide)
            known = self._written.pop(path.read_bytes(), None) if self._written and path.exists() else None
            file = _parse(path) if known is None else known
            has_changed = file.change(new, remove, colours or {})
            marks = self.marks_in(file, slide)
            if has_changed:
                self._written.clear()
                self._written[_write(path, file.text())] = file
        return marks

    def marks_in(self, file: MarksFile, slide: Slide) -> list[Mark]:
        settings = self.merged_settings()
        mpp, conventions = settings.get("mpp"), _conventions(settings)
        marks = file.marks(STROKE_WIDTH * (mpp / slide.mpp if isinstance(mpp, int | float) else 1))
        values = {name: conventions.value(name) for name in {mark.name for mark in marks}}
        classes: dict[int | None, str] = dict(enumerate(conventions.classes))
        return [replace(mark, name=classes.get(values[mark.name], mark.name)) for mark in marks]

    def settings(self) -> dict[str, Any]:
        """Return what the viewer added: any of `task`, `mpp` and `classes`."""
        path = self.folder / SETTINGS
        if not path.exists():
            return {}
        try:
            return _Added.model_validate(read_json(path)).model_dump(exclude_defaults=True)
        except (InputError, ValidationError) as error:
            raise InputError(
                f"{path} is damaged, and was left as it is. It should be UTF-8 text that reads like "
                '{"task": "segment", "mpp": 1.0, "classes": ["Tumor"]}, with any of those keys.'
            ) from error

    def added_classes(self) -> list[str]:
        """Return the added classes, without those that the study has since got as a class or an alias."""
        known, names = _conventions(self.own), self.settings().get("classes", [])
        return list({normalise_name(name): name for name in names if not known.lists(name)}.values())

    def merged_settings(self) -> dict[str, Any]:
        """Return the study's settings with the added ones. Its own win, and its own classes come first."""
        classes, added = self.own.get("classes", []), self.added_classes()
        more = {"classes": [*classes, *added]} if added and isinstance(classes, list) else {}
        return {**self.settings(), **self.own, **more}

    def add_class(self, name: str) -> str:
        """Add a class after all others, and return its name without stray spaces."""
        name = " ".join(name.split())
        if not normalise_name(name):
            raise InputError("A class needs a name.")
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(f"A class's name may have at most {MAX_NAME_LENGTH} characters.")
        if Conventions().knows(name) and not _conventions(self.own).lists(name):
            raise InputError(
                f"In annotations, {name!r} marks a region or an area to ignore. Choose another name."
            )
        with self._locked():
            known, added = _conventions(self.merged_settings()), self.settings()
            if known.lists(name):
                raise InputError(f"The study already has a class or an alias named {name!r}.")
            if len(known.classes) >= MAX_CLASSES:
                raise InputError(f"A study may have at most {MAX_CLASSES} classes.")
            self._save(added | {"classes": [*added.get("classes", []), name]})
        return name

    def set_up(self, task: str, mpp: float) -> None:
        """Set the task and the working resolution. Each counts only while the study's file lacks it."""
        try:
            chosen = _Added.model_validate({"task": task, "mpp": mpp}).model_dump(exclude_defaults=True)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{problem['loc'][0]} = {problem['input']!r}: {problem['msg']}.") from error
        with self._locked():
            self._save(self.settings() | {key: value for key, value in chosen.items() if key not in self.own})

    def _save(self, added: Mapping[str, Any]) -> None:
        _write(self.folder / SETTINGS, json.dumps(added, indent=1, ensure_ascii=False) + "\n")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            _flush_folder(self.folder.parent)
        with FileLock(self.folder / ".lock", timeout=_LOCK_SECONDS):  # Its Timeout is an OSError.
            yield


def is_marks_file(path: Path) -> bool:
    """Whether a file that turns up among slides and annotations is part of a marks folder."""
    return path.parent.suffix == _SUFFIX or path.name == SETTINGS or bool(_FILE.fullmatch(path.name))


def _conventions(settings: Mapping[str, Any]) -> Conventions:
    """Return the names in settings that may be faulty. The faults are reported where they are validated."""
    classes, aliases = settings.get("classes"), settings.get("aliases")
    return Conventions(
        [str(name).strip() for name in classes] if isinstance(classes, list) else [],
        {alias: str(name) for alias, name in aliases.items()} if isinstance(aliases, dict) else {},
    )


def import_formats() -> None:
    """Import the annotation formats, which load SciPy and rasterio.

    Two threads can deadlock if one begins with the package and the other with a module in it.
    """
    import_module("fewslide.annotations.formats")


def _parse(path: Path) -> MarksFile:
    import_formats()
    from fewslide.annotations.marks_file import MarksFile

    return MarksFile(path)


def _write(path: Path, text: str) -> bytes:
    """Write a file durably, and return its content."""
    content = text.encode(errors="backslashreplace")  # That is JSON's escape too.
    with atomic(path) as temporary:
        temporary.write_bytes(content)
    _flush_folder(path.parent)
    return content


def _flush_folder(folder: Path) -> None:
    """Make a folder's new entries survive a power cut. Windows and some network drives cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
