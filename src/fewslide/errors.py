"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input. The message names the file, the cause and the way out."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix any InputError raised inside with the place that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


class Problems:
    """Collects InputErrors, so that one message lists them all."""

    SHOWN = 20

    def __init__(self) -> None:
        self.found: list[str] = []

    @contextmanager
    def catching(self, place: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.found.append(f"{place}: {error}")

    def raise_any(self) -> None:
        if self.found:
            hidden = len(self.found) - self.SHOWN
            more = [f"... and {hidden} more problems."] if hidden > 0 else []
            raise InputError("\n".join(self.found[: self.SHOWN] + more))


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that suggests the nearest choice, with a leading space, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
