"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from packaging.requirements import Requirement

from fewslide.errors import InputError


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it, however fewslide itself was installed."""
    try:
        yield
    except ImportError as error:
        packages = _packages(extra)
        if not packages:
            raise InputError(
                f"{what} needs the extra [{extra}], which is not offered for this version of Python. "
                "Install fewslide under an older one (see docs/install.md)."
            ) from error
        raise InputError(f"{what} needs the extra [{extra}]. Run: {_pip_command(packages)}") from error


def _packages(extra: str) -> list[str]:
    """Return the packages that an extra installs under this version of Python."""
    return [
        f"{package.name}{package.specifier}"
        for package in map(Requirement, requires("fewslide") or [])
        if package.marker
        and package.marker.evaluate({"extra": extra})
        and not package.marker.evaluate({"extra": ""})
    ]


def _pip_command(packages: list[str]) -> str:
    words = [sys.executable, "-m", "pip", "install", *packages]
    if sys.platform == "win32":  # Its command prompt knows double quotes only.
        return " ".join(f'"{word}"' if set(word) & set(" <>&") else word for word in words)
    return shlex.join(words)
