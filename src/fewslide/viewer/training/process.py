"""The child process of the viewer's Train: `train`, `predict` and `measure`, one after the other.

Its standard input gives the job as a line of JSON, and closes when the viewer is gone. Each line on its
standard output is JSON with changes to the `TrainingState`, in which "lines" and "problems" are additions.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.progress import Bar, listening
from fewslide.viewer.training.folder import MEASUREMENTS, PREDICTIONS, results_in

_SECONDS_BETWEEN_BARS = 0.2


class _Reporter:
    def __init__(self, pipe: TextIO) -> None:
        self._pipe, self._bars, self._sent_at = pipe, list[Bar](), 0.0

    def send(self, **changes: Any) -> None:
        print(json.dumps(changes), file=self._pipe, flush=True)

    def moved(self, bar: Bar) -> None:
        if bar not in self._bars:
            self._bars.append(bar)
        elif bar is self._bars[-1] and time.monotonic() - self._sent_at < _SECONDS_BETWEEN_BARS:
            return
        self._send_bars()

    def ended(self, bar: Bar) -> None:
        self._bars = [other for other in self._bars if other is not bar]
        self._send_bars()

    def said(self, message: str) -> None:
        self.send(lines=[message])

    def _send_bars(self) -> None:
        self._sent_at = time.monotonic()
        self.send(bars=list(map(asdict, self._bars)))


def _work(job: dict[str, Any], reporter: _Reporter) -> None:
    study, run = job["study"], Path(job["run"])

    @contextmanager
    def step(name: str, result: str) -> Iterator[None]:
        """A command may finish without some slides, and then raise an error that lists them."""
        reporter.send(step=name, bars=[])
        try:
            yield
        except InputError as error:
            if result not in results_in(run):
                raise
            reporter.send(problems=[str(error)])

    api = import_module("fewslide")  # Not a dependency of the viewer: the commands run only in this process.
    with step("train", "report"):
        api.train(study, run, settings=job["settings"])
    if job["unfinished"]:
        _take_over_predictions(Path(job["unfinished"]), run)
    with step("predict", "predictions"):
        api.predict(run, study, run / PREDICTIONS, device=job["device"])
    with step("measure", "measure_page"):
        api.measure(study, run / PREDICTIONS, run / MEASUREMENTS)


def _take_over_predictions(unfinished: Path, run: Path) -> None:
    """Go on with the predictions of an interrupted run, if it had the very same model."""
    from fewslide.models.bundle import model_name

    with suppress(OSError, InputError):
        is_same = model_name(unfinished / "model") == model_name(run / "model")
        if is_same and "predictions" not in results_in(unfinished):
            (unfinished / PREDICTIONS).rename(run / PREDICTIONS)


def _exit_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the viewer, which then cancels the job.
    job = json.loads(sys.stdin.buffer.readline())
    # Both pipes leave the standard streams. Libraries print, and on Windows they hang while stdin is read.
    from_parent, reporter = os.dup(0), _Reporter(os.fdopen(os.dup(1), "w", encoding="ascii"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_exit_when_closed, args=[from_parent], daemon=True).start()
    try:
        with listening(reporter), explaining_lack_of_memory():
            _work(job, reporter)
    except InputError as error:
        reporter.send(status="failed", error=str(error))
    except OSError as error:
        reporter.send(status="failed", error=f"{error}\nIf the disk is full, make room, and train again.")
    else:
        reporter.send(status="done")


if __name__ == "__main__":
    main()
