"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from fewslide.errors import InputError


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it, however fewslide itself was installed."""
    try:
        yield
    except ImportError as error:
        wanted = [line.split(";")[0] for line in requires("fewslide") or [] if line.endswith(f'"{extra}"')]
        command = shlex.join([sys.executable, "-m", "pip", "install", *map(str.strip, wanted)])
        raise InputError(f"{what} needs the extra [{extra}]. Run: {command}") from error
