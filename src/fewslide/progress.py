"""Progress of long work. It goes nowhere until a caller, such as the CLI, installs a display."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(console: Console | None = None) -> Iterator[None]:
    """Draw progress bars, with the time left, for the work done inside."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console or Console(stderr=True), refresh_per_second=2) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track[T](items: Sequence[T], description: str, *, quiet: bool = False) -> Iterator[T]:
    """Yield the items under a bar. Unless `quiet`, a line with the time taken stays behind."""
    display = _display.get()
    if display is None or not items:
        yield from items
        return
    start = display.get_time()
    task = display.add_task(description, total=len(items))
    try:
        for item in items:
            yield item
            display.advance(task)
    finally:
        display.remove_task(task)
    if not quiet:
        say(f"{description}: {display.get_time() - start:.0f} s")


def say(message: str) -> None:
    if display := _display.get():
        display.console.print(message, markup=False, highlight=False, soft_wrap=True)
