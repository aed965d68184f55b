"""Train: a job that trains on the study, predicts it and measures it, in a child process."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from fewslide.errors import InputError, located
from fewslide.files import absolute, atomic, read_json
from fewslide.study.config import given_settings, marks_of
from fewslide.study.marks import SETTINGS, MarkStore
from fewslide.viewer.training.folder import next_run, numbered_runs, results_in

STATE, LOG, MARKS = "job.json", "job.log", "used.marks"
_CHILD = sys.executable, "-P", "-m", "fewslide.viewer.training.process"
_MOST_LINES = 500


@dataclass(frozen=True)
class TrainingState:
    status: Literal["idle", "running", "done", "failed", "cancelled"] = "idle"
    step: Literal["train", "predict", "measure"] | None = None
    bars: list[dict[str, Any]] = field(default_factory=list)
    """The `description`, `done` and `total` of each bar, the outermost first. There may be none."""
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Messages on slides that the job had to go on without."""
    error: str | None = None
    """Why it failed, and the way out."""
    elsewhere: bool = False
    """Whether another viewer runs the job, which only that one can cancel."""
    run: Path | None = None
    results: dict[str, Path] = field(default_factory=dict)
    """Those of `model`, `report`, `predictions`, `measure_page` and `cases` that exist so far."""

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self), default=str))


class Training:
    """Runs one job at a time into `folder`/001, 002, and so on. Thread-safe.

    `folder` is `<study stem>.runs` beside the study file unless given. `settings` override the study's.
    """

    def __init__(
        self, study: Path, folder: Path | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._study, self._settings = Path(absolute(study)), dict(settings or {})
        self.folder = Path(absolute(folder or study.with_suffix(".runs")))
        self._folder_lock = FileLock(self.folder / ".lock", thread_local=False)
        self._lock, self._state = threading.Lock(), TrainingState()
        self._child: subprocess.Popen[bytes] | None = None
        self._follower: threading.Thread | None = None
        self._is_cancelled = False

    def start(self) -> TrainingState:
        """Start a job, which takes up an interrupted one. Raise an InputError if one is running."""
        with self._lock:
            if self._child:
                raise InputError("Training is running already. Wait for it, or cancel it.")
            try:
                self._folder_lock.acquire(timeout=0.5)
                self._start_child()
            except Timeout as error:
                raise InputError("Another viewer is training on this study. Cancel it there.") from error
            except OSError as error:
                raise InputError(f"Training cannot start in {self.folder}: {error}") from error
            finally:
                if not self._child:
                    self._folder_lock.release()
        return self.state()

    def cancel(self) -> None:
        """End this viewer's job, if there is one, and return when it is gone. Call it on leaving, too."""
        with self._lock:
            if self._child:
                self._is_cancelled = True
                self._child.kill()
        self.wait()

    def wait(self) -> TrainingState:
        """Return when this viewer's job has ended."""
        if self._follower:
            self._follower.join()
        return self.state()

    def state(self) -> TrainingState:
        """Return the state of the latest job, even if another or an earlier viewer started it."""
        with self._lock:
            state = self._state if self._child else self._state_of_latest()
        return replace(state, results=results_in(state.run)) if state.run else state

    def latest_finished(self) -> dict[str, Path]:
        """Return the `results` of the latest run that was finished, or {}."""
        every = map(results_in, reversed(numbered_runs(self.folder)))
        return next((results for results in every if "measure_page" in results), {})

    def _start_child(self) -> None:
        with located(self._study):
            device = given_settings(self._study, self._settings).get("device", "auto")
        run, unfinished = next_run(self.folder)
        settings = self._settings | {"marks": _copy_marks(marks_of(self._study, self._settings), run)}
        job = {"study": self._study, "run": run, "unfinished": unfinished, "device": device}
        with (run / LOG).open("ab") as log:
            child = subprocess.Popen(_CHILD, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self._child, self._is_cancelled = child, False
        self._keep(TrainingState("running", "train", run=run))
        arguments = child, job | {"settings": settings}
        self._follower = threading.Thread(target=self._follow, args=arguments, name="training", daemon=True)
        self._follower.start()

    def _follow(self, child: subprocess.Popen[bytes], job: dict[str, Any]) -> None:
        """Apply the child's messages to the state. The job counts as running until the child is gone."""
        assert child.stdin
        assert child.stdout
        error = f"Training stopped unexpectedly, perhaps for lack of memory. See {job['run'] / LOG}."
        ending: dict[str, Any] = {}
        with child:
            with suppress(OSError):  # It may have been cancelled already.
                os.write(child.stdin.fileno(), json.dumps(job, default=str).encode() + b"\n")
            for line in child.stdout:
                with suppress(ValueError), self._lock:  # A kill may cut a line short.
                    if "status" in (changes := json.loads(line)):
                        ending = changes
                        continue
                    for key in changes.keys() & {"lines", "problems"}:
                        changes[key] = (getattr(self._state, key) + changes[key])[-_MOST_LINES:]
                    self._keep(replace(self._state, **changes))
        with self._lock:
            unsaid = {"status": "cancelled"} if self._is_cancelled else {"status": "failed", "error": error}
            self._keep(replace(self._state, bars=[], **ending or unsaid))
            self._child = None
            self._folder_lock.release()

    def _keep(self, state: TrainingState) -> None:
        """Set the state, and write it for other viewers if the disk allows."""
        assert state.run
        self._state = state
        with suppress(OSError), atomic(state.run / STATE) as path:
            path.write_text(json.dumps(state.to_json()), encoding="ascii")

    def _state_of_latest(self) -> TrainingState:
        if not (runs := numbered_runs(self.folder)):
            return TrainingState()
        is_elsewhere = (
            self._is_locked_elsewhere()
        )  # First, since the state is saved before the lock is freed.
        try:
            state = TrainingState(**read_json(runs[-1] / STATE) | {"run": runs[-1]})
        except InputError, TypeError:
            state = TrainingState("running", run=runs[-1])
        if is_elsewhere and state.status == "running":
            return replace(state, elsewhere=True)
        if state.status != "running":
            return state
        if self._state.run == state.run and self._state.status == "failed":  # As on a full disk.
            return self._state
        return replace(
            state, bars=[], status="done" if "measure_page" in results_in(runs[-1]) else "cancelled"
        )

    def _is_locked_elsewhere(self) -> bool:
        try:
            with self._folder_lock.acquire(timeout=0):
                return False
        except OSError as error:  # Timeout is one, and so is a folder that cannot be written.
            return isinstance(error, Timeout)


def _copy_marks(store: MarkStore, run: Path) -> Path:
    """Copy the marks as they are now into the run, so that painting can go on while it trains."""
    copy = run / MARKS
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir()
    # The classes come last, so that they include that of every mark.
    for file in filter(Path.exists, [*store.files().values(), store.folder / SETTINGS]):
        shutil.copyfile(file, copy / file.name)
    return copy
