"""The error that users are meant to read."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_NO_MEMORY = re.compile(
    r"out of memory|insufficient memory|(failed to|can't|cannot) allocate|bad_alloc|can't start new thread",
    re.I,
)


class InputError(Exception):
    """Bad input. The message names the file, the cause and the way out."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix any InputError raised inside with the place that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turn a failed allocation into an InputError. PyTorch, OpenCV and OpenVINO raise no MemoryError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (
            not isinstance(error, InputError) and _NO_MEMORY.search(str(error))
        ):
            raise InputError(
                "there is not enough memory. Close other programs. A large image needs far less once it is "
                "converted to a tiled, pyramidal TIFF."
            ) from error
        raise


class Problems:
    """Collects InputErrors, so that one message lists them all."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self.damaged: list[str] = []
        """Slides that cannot be read, but which the work could do without."""

    def add(self, place: object, cause: object, *, damage: bool = False) -> None:
        (self.damaged if damage else self.found).append(f"{place}: {cause}")

    @contextmanager
    def catching(self, place: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(place, error)

    def raise_any(self) -> None:
        if self.found or self.damaged:
            raise InputError(listed(self.found + self.damaged))


def listed(problems: Sequence[str], most: int = 20) -> str:
    more = [f"... and {len(problems) - most} more problems."] if len(problems) > most else []
    return "\n".join([*problems[:most], *more])


def agreeing(count: int, one: str, many: str) -> str:
    """Return a count with the words that agree with it, as in "1 slide has" and "2 slides have"."""
    return f"{count} {one if count == 1 else many}"


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence, with a leading space, that suggests the nearest choice, or ""."""
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
