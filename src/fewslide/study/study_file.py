"""Reading a study file as the user wrote it."""

import tomllib
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import read_text

STUDY = "study.toml"


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"the file is not valid TOML: {error}. Text needs straight quotes, paths forward slashes, "
            "and numbers a decimal point."
        ) from error
