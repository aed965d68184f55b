"""Slow work that the page asks for, and must not wait for."""

import logging
import threading
from collections.abc import Callable
from importlib import import_module

from fewslide.errors import InputError, explaining_lack_of_memory

_importing = threading.Lock()


def import_pytorch() -> None:
    """Import PyTorch and the tasks. Threads that import them at once may meet half-built modules."""
    with _importing:
        import_module("fewslide.loading.settings")


def explained(error: Exception) -> str:
    """Return an error's message for the page. One that is no fault of the input is also logged."""
    if isinstance(error, InputError | OSError):
        return str(error)
    logging.getLogger(__name__).error("The viewer met an unexpected error.", exc_info=error)
    return f"An unexpected error occurred ({error!r}). The terminal has the details."


class Background[T]:
    """Work that starts on a thread when it is first asked about, and keeps its result or its error."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.value: T | None = None
        self.error: str | None = None
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._starting, self._finished = threading.Lock(), threading.Event()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            with explaining_lack_of_memory():
                self.value = work()
        except Exception as error:
            self.error = explained(error)
        self._finished.set()

    def is_finished(self, timeout: float | None = 0) -> bool:
        """Start the work if it has not started, and wait for it this long."""
        with self._starting:
            if not self._thread.ident:
                self._thread.start()
        return self._finished.wait(timeout)

    def result(self) -> T:
        """Wait for the work, and return its value or raise its error."""
        self.is_finished(None)
        if self.error:
            raise InputError(self.error)
        return self.value  # type: ignore[return-value]
