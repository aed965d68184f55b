"""Finding and reading the list of class names for a YOLO label file."""

import json
import re
from functools import lru_cache
from pathlib import Path

import yaml

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.shapes import MALFORMED
from fewslide.errors import InputError, located
from fewslide.files import read_text

_USUAL_NAMES = ("classes.txt", "obj.names", "data.yaml", "notes.json", "_darknet.labels")
_OTHER_NAMES = re.compile(
    r".*\.(names|labels|ya?ml)|(_?|predefined_)(class(es)?|labels?|names)([_-]?(names|list))?\.txt",
    re.IGNORECASE,
)
_LABEL_FOLDER = re.compile(r"(labels?|annotations?|train(ing)?|val(id(ation)?)?|test)\d*", re.IGNORECASE)
_SIDE_FOLDERS = ("images", "data", "config", "cfg", "meta")


def yolo_class_list(path: Path) -> Path | None:
    """The list of class names that is nearest to a label file, if there is one."""
    for folder in _folders_near(path):
        if folder.is_dir():
            others = _other_lists(folder, folder.stat().st_mtime_ns)
            files = [folder / name for name in (*_USUAL_NAMES, *others) if (folder / name).is_file()]
            if lists := {file: names for file in files if (names := read_class_list(file))}:
                return _agreeing(lists)
    return None


def _folders_near(path: Path) -> list[Path]:
    """Return the folders in which exports keep the list: beside the labels, or up to two above."""
    own = path.parent.resolve()
    folders = [own, own.parent]
    if _LABEL_FOLDER.fullmatch(own.parent.name):
        folders.append(own.parent.parent)
    return [*folders, *(folders[-1] / name for name in _SIDE_FOLDERS)]


@lru_cache(maxsize=256)
def _other_lists(folder: Path, changed_ns: int) -> list[str]:
    """Return the names of a folder's other possible lists. `changed_ns` only keys the cache."""
    return sorted(file.name for file in folder.glob("*") if _OTHER_NAMES.fullmatch(file.name))


def _agreeing(lists: dict[Path, list[str]]) -> Path:
    first, *others = lists
    for other in others:
        if any(
            normalise_name(a) != normalise_name(b) for a, b in zip(lists[first], lists[other], strict=False)
        ):
            raise InputError(
                f"{first.name} and {other.name} in {first.parent} number the classes differently. "
                "Remove the one that does not belong to these labels."
            )
    return max(lists, key=lambda file: len(lists[file]))


def read_class_list(path: Path) -> list[str]:
    """Return the class names in order, or an empty list if the file is no list of classes."""
    with located(path.name):
        return _parse(read_text(path), path.name.lower())


@lru_cache(maxsize=64)
def _parse(text: str, file_name: str) -> list[str]:
    if not text.strip() and (file_name in _USUAL_NAMES or not file_name.endswith((".yaml", ".yml"))):
        raise InputError("the file is empty. List the classes in it, or remove it.")
    try:
        if file_name.endswith(".json"):
            entries = json.loads(text)["categories"] if '"categories"' in text else []
            return _in_order({entry["id"]: entry["name"] for entry in entries})
        if file_name.endswith((".yaml", ".yml")):
            if not re.search(r"^names\s*:", text, re.MULTILINE):
                return []
            names = yaml.load(text, yaml.BaseLoader)["names"]  # It makes text only, so "no" stays a name.
            return _in_order(names if isinstance(names, dict) else dict(enumerate(names)))
    except (*MALFORMED, yaml.YAMLError) as error:
        raise InputError("its class names cannot be read. List them, numbered from 0.") from error
    lines = [line.strip() for line in text.rstrip().splitlines()]
    numbered = [re.fullmatch(rf"{index}[\s:,]+(.+)", line) for index, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def _in_order(names: dict[object, object]) -> list[str]:
    numbered = {int(str(index)): str(name).strip() for index, name in names.items()}
    return [numbered[index] for index in range(len(numbered))]
