"""Reading the list of slides from a QuPath project."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from fewslide.errors import InputError, located
from fewslide.files import read_json
from fewslide.study.naming import folded
from fewslide.study.records import column_of
from fewslide.study.table import resolve

EXPORTS = "fewslide-annotations"
"""The folder in a project that our script exports to, as FILE_NAME.ENTRY_ID.geojson."""


@dataclass(frozen=True)
class Entry:
    """A slide file, with what a project knows about it."""

    path: Path
    size: tuple[int, int] | None = None
    mpp: float | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """The metadata whose keys are columns of a slide table."""
    export: Path | None = None


def read_project(path: Path, nearby: Sequence[Path], notes: list[str]) -> list[Entry]:
    """Return a project's slides. A moved one is sought relative to the project, then among `nearby`."""
    entries = []
    with located(path):
        document = read_json(path)
        try:
            made_in = _path_of(document.get("uri", "")).parent
            images = _readable_images(document.get("images", []), notes)
            namesakes = _by_tail(stated for stated, _ in images), _by_tail(nearby)
            for stated, image in images:
                name = image.get("imageName")
                if found := _in_place(stated, made_in, path.parent) or _by_name(stated, *namesakes):
                    export = resolve(path.parent / EXPORTS, f"{stated.name}.{image['entryID']}.geojson")
                    entries.append(_entry(found, image, export))
                else:
                    notes.append(f"{name} is left out: there is no file {stated}. Mend its path in QuPath.")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"the file is not a project of QuPath 0.2 or later ({error!r}). Save it again in QuPath."
            ) from error
    return entries


def _readable_images(images: Sequence[Any], notes: list[str]) -> list[tuple[PurePosixPath, Any]]:
    """Return the stated path and the entry of each image that QuPath shows as fewslide reads it.

    Of a file's series of one size, fewslide reads the first. Other sizes are checked when the file is opened.
    """
    local, first_series = [], dict[tuple[str, Any], int]()
    for image in images:
        source, name = _source(image), image.get("imageName")
        if source["builderType"] == "uri" and source["uri"].startswith("file:"):
            args = source.get("args") or []
            series = int(args[args.index("--series") + 1]) if "--series" in args else 0
            kind = source["uri"], _size(image)
            first_series[kind] = min(series, first_series.get(kind, series))
            local.append((image, kind, series))
        else:
            notes.append(f"{name} is left out: QuPath shows it transformed, or from a server.")
    notes += [
        f"{image.get('imageName')} is left out: fewslide reads another series of its file."
        for image, kind, series in local
        if series != first_series[kind]
    ]
    return [(_path_of(kind[0]), image) for image, kind, series in local if series == first_series[kind]]


def _source(image: Mapping[str, Any]) -> Any:
    builder = image["serverBuilder"]
    return builder["builder"] if builder["builderType"] == "pyramidize" else builder


def _metadata(image: Mapping[str, Any]) -> Any:
    return image["serverBuilder"].get("metadata") or _source(image).get("metadata") or {}


def _size(image: Mapping[str, Any]) -> tuple[int, int] | None:
    stated = _metadata(image)
    return (stated["width"], stated["height"]) if "width" in stated else None


def _path_of(uri: str) -> PurePosixPath:
    parts = urlsplit(uri)
    path = unquote(f"//{parts.netloc}{parts.path}" if parts.netloc else parts.path)
    return PurePosixPath(path[1:] if path[2:3] == ":" else path)  # /D:/slides is D:/slides.


def _in_place(stated: PurePosixPath, made_in: PurePosixPath, folder: Path) -> Path | None:
    """Find the file at the same path relative to the project, or else at its stated path."""
    shared = next((parent for parent in (made_in, *made_in.parents) if stated.is_relative_to(parent)), None)
    places = [str(stated)]
    if shared:
        moved = "../" * len(made_in.relative_to(shared).parts) + str(stated.relative_to(shared))
        places.insert(0, moved)
    for place in places:
        if (path := resolve(folder, place)).is_file():
            return path
    return None


def _tails(path: PurePath) -> list[str]:
    """Return the file's name, and then the same with one more of its folders each time."""
    return [folded("/".join(path.parts[-depth:])) for depth in range(1, len(path.parts) + 1)]


def _by_tail(paths: Iterable[PurePath]) -> dict[str, set[PurePath]]:
    index = defaultdict(set)
    for path in paths:
        for tail in _tails(path):
            index[tail].add(path)
    return index


def _by_name(
    stated: PurePath, in_project: Mapping[str, set[PurePath]], nearby: Mapping[str, set[PurePath]]
) -> Path | None:
    """Find the only nearby file whose path ends like this one, and like no other of the project."""
    for tail in _tails(stated):
        if len(in_project[tail]) == len(nearby.get(tail, ())) == 1:
            return Path(*nearby[tail])
    return None


def _entry(path: Path, image: Mapping[str, Any], export: Path) -> Entry:
    pixel = _metadata(image).get("pixelCalibration", {}).get("pixelWidth", {})
    cells = {column_of(key): str(value) for key, value in (image.get("metadata") or {}).items()}
    return Entry(
        path,
        _size(image),
        float(pixel["value"]) if pixel.get("unit") == "µm" else None,
        {column: cells[column] for column in ("case", "site", "scanner", "split") if column in cells},
        export if export.is_file() else None,
    )
