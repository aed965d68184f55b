"""The slide list of a QuPath project."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from fewslide.errors import InputError, located
from fewslide.files import read_json
from fewslide.study.sorting import folded
from fewslide.study.table import column_of, resolve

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
    """A slide that has moved is looked for as seen from the project, and then among the `nearby` ones."""
    entries = []
    with located(path):
        document = read_json(path)
        try:
            made_in = _path_of(document.get("uri", "")).parent
            for image in document.get("images", []):
                builder, name = image["serverBuilder"], image.get("imageName")
                source = builder["builder"] if builder["builderType"] == "pyramidize" else builder
                if source["builderType"] != "uri" or not source["uri"].startswith("file:"):
                    notes.append(f"{name} is left out: QuPath shows it transformed, or from a server.")
                    continue
                stated = _path_of(source["uri"])
                if found := _find(stated, made_in, path.parent, nearby):
                    export = resolve(path.parent / EXPORTS, f"{stated.name}.{image['entryID']}.geojson")
                    entries.append(_entry(found, image, export))
                else:
                    notes.append(f"{name} is left out: there is no file {stated}. Mend its path in QuPath.")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"the file is not a project of QuPath 0.2 or later ({error!r}). Save it again in QuPath."
            ) from error
    return entries


def _path_of(uri: str) -> PurePosixPath:
    parts = urlsplit(uri)
    path = unquote(f"//{parts.netloc}{parts.path}" if parts.netloc else parts.path)
    return PurePosixPath(path[1:] if path[2:3] == ":" else path)  # /D:/slides is D:/slides.


def _find(stated: PurePosixPath, made_in: PurePosixPath, folder: Path, nearby: Sequence[Path]) -> Path | None:
    shared = next((parent for parent in (made_in, *made_in.parents) if stated.is_relative_to(parent)), None)
    places = [str(stated)]
    if shared:
        moved = "../" * len(made_in.relative_to(shared).parts) + str(stated.relative_to(shared))
        places.insert(0, moved)
    for place in places:
        if (path := resolve(folder, place)).is_file():
            return path
    for depth in range(1, len(stated.parts) + 1):
        tail = folded("/".join(stated.parts[-depth:]))
        nearby = [path for path in nearby if folded("/".join(path.parts[-depth:])) == tail]
        if len(nearby) < 2:
            break
    return nearby[0] if len(nearby) == 1 else None


def _entry(path: Path, image: Mapping[str, Any], export: Path) -> Entry:
    stated = image["serverBuilder"].get("metadata") or {}
    pixel = stated.get("pixelCalibration", {}).get("pixelWidth", {})
    cells = {column_of(key): str(value) for key, value in (image.get("metadata") or {}).items()}
    return Entry(
        path,
        (stated["width"], stated["height"]) if "width" in stated else None,
        float(pixel["value"]) if pixel.get("unit") == "µm" else None,
        {column: cells[column] for column in ("case", "site", "scanner", "split") if column in cells},
        export if export.is_file() else None,
    )
