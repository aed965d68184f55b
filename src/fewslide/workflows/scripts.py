"""`fewslide scripts`."""

from importlib.resources import files
from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import create

SCRIPTS = "fewslide_export_annotations.groovy", "fewslide_import_predictions.groovy"


def scripts(project: str | Path) -> list[Path]:
    """Put the scripts that export annotations and import predictions where a QuPath project lists them."""
    folder = Path(project).parent if Path(project).is_file() else Path(project)
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}. Give the folder of a QuPath project.")
    source = files("fewslide.report") / "templates"
    texts = {folder / "scripts" / name: (source / name).read_text(encoding="utf-8") for name in SCRIPTS}
    create(texts)
    return list(texts)
