"""`fewslide scripts`."""

import hashlib
from importlib.resources import files
from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import create

SCRIPTS = "fewslide_export_annotations.groovy", "fewslide_import_predictions.groovy"
_SHARED = "qupath_shared.groovy"
"""The functions that both scripts need. They are appended to each, since QuPath runs one file."""
_RELEASED = {"9752872f1fb2bad8", "9f8ea2e16a70a3b2"}
"""How the SHA-256 of each script of an earlier release starts."""


def scripts(project: str | Path) -> list[Path]:
    """Put the scripts that export annotations and import predictions where a QuPath project lists them.

    A script of an earlier release is replaced, unless someone has edited it.
    """
    folder = Path(project).parent if Path(project).is_file() else Path(project)
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}. Give the folder of a QuPath project.")
    texts = {folder / "scripts" / name: f"{_template(name)}\n{_template(_SHARED)}" for name in SCRIPTS}
    unedited = [path for path, text in texts.items() if _is_unedited(path, text)]
    create({path: text for path, text in texts.items() if path not in unedited})
    for path in unedited:
        path.unlink()
    create(texts)
    return list(texts)


def _template(name: str) -> str:
    return (files("fewslide.report") / "templates" / name).read_text(encoding="utf-8")


def _is_unedited(path: Path, text: str) -> bool:
    """Return whether the file is this script or an earlier release's, whatever its line endings."""
    data = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return data == text.encode() or hashlib.sha256(data).hexdigest()[:16] in _RELEASED
