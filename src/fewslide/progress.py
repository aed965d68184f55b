"""Progress of long work. It goes nowhere until a caller, such as the CLI, installs a listener."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn


@dataclass(eq=False)
class Bar:
    description: str
    done: int
    total: int


class Listener(Protocol):
    """Receives progress, on the thread that does the work. Bars may nest."""

    def moved(self, bar: Bar) -> None:
        """A bar has appeared or advanced. An exception raised here stops the work."""

    def ended(self, bar: Bar) -> None:
        """A bar is gone, whether or not it was full."""

    def said(self, message: str) -> None:
        """A line is meant for the user."""


_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of the work done inside to `listener`."""
    with _listener.set(listener):
        yield


class _Terminal:
    def __init__(self, display: Progress) -> None:
        self._display, self._tasks = display, dict[Bar, TaskID]()

    def moved(self, bar: Bar) -> None:
        if bar not in self._tasks:
            self._tasks[bar] = self._display.add_task(bar.description, total=bar.total)
        self._display.update(self._tasks[bar], completed=bar.done)

    def ended(self, bar: Bar) -> None:
        self._display.remove_task(self._tasks.pop(bar))

    def said(self, message: str) -> None:
        self._display.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(console: Console | None = None) -> Iterator[None]:
    """Draw progress bars, with the time left, for the work done inside."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with (
        Progress(*columns, console=console or Console(stderr=True), refresh_per_second=2) as display,
        listening(_Terminal(display)),
    ):
        yield


def track[T](items: Sequence[T], description: str, *, quiet: bool = False) -> Iterator[T]:
    """Yield the items under a bar. Unless `quiet`, a line with the time taken stays behind."""
    listener = _listener.get()
    if listener is None or not items:
        yield from items
        return
    start, bar = time.monotonic(), Bar(description, 0, len(items))
    listener.moved(bar)
    try:
        for item in items:
            yield item
            bar.done += 1
            listener.moved(bar)
    finally:
        listener.ended(bar)
    if not quiet:
        say(f"{description}: {time.monotonic() - start:.0f} s")


def say(message: str) -> None:
    if listener := _listener.get():
        listener.said(message)
