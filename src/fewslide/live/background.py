"""Threads that do urgent jobs on every core, and a long one on a single core in between."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from enum import IntEnum

from fewslide.models.device import MAX_STREAMS, Device

Job = Callable[[], None]


class Priority(IntEnum):
    VIEW = 0
    MARKS = 1
    ANNOTATIONS = 2


class Background:
    """Runs jobs by priority. Jobs have keys, and two with one key never run at once. None may raise."""

    def __init__(self, device: Device, long_job: Iterator[bool]) -> None:
        """`long_job` advances a step at a time, and yields whether its next step is urgent."""
        self._device, self._long_job = device, long_job
        self._changed = threading.Condition()
        self._queues: list[dict[Hashable, Job]] = [{} for _ in Priority]
        self._running: set[Hashable] = set()
        self._is_paused = self._is_closed = self._is_finished = False
        self._is_urgent, self._rests_until = True, 0.0
        self._thread = threading.Thread(target=self._run, name="live", daemon=True)

    def start(self) -> None:
        with self._changed:
            if not (self._thread.ident or self._is_closed):
                self._thread.start()

    def add[K: Hashable](self, priority: Priority, jobs: Mapping[K, Job], *, replace: bool = False) -> None:
        with self._changed:
            if replace:
                self._queues[priority].clear()
            self._queues[priority].update(jobs.items())
            self._changed.notify_all()

    def count_pending(self, keys: Iterable[Hashable]) -> int:
        with self._changed:
            return sum(key in self._running or any(key in queue for queue in self._queues) for key in keys)

    def pause(self, paused: bool) -> None:
        """Hold the long job, or let it go on."""
        with self._changed:
            self._is_paused = paused
            self._changed.notify_all()

    def rest(self, seconds: float) -> None:
        """Hold the long job this long, unless it is urgent."""
        self._rests_until = time.monotonic() + seconds

    def wait(self, for_long_job: bool) -> None:
        """Block until nothing urgent is left, or until the long job has finished too."""

        def is_done() -> bool:
            is_due = self._is_urgent or (for_long_job and not self._is_paused)
            return self._is_closed or (self._is_idle() and (self._is_finished or not is_due))

        self.start()
        with self._changed:
            self._changed.wait_for(is_done)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._thread.ident:
            self._thread.join()

    def _is_idle(self) -> bool:
        return not (self._running or any(self._queues))

    def _run(self) -> None:
        with self._device.in_streams(2 * MAX_STREAMS) as streams:
            workers = [threading.Thread(target=self._work, daemon=True) for _ in range(max(streams, 1))]
            for worker in workers:
                worker.start()
            self._advance_long_job()
            for worker in workers:
                worker.join()

    def _advance_long_job(self) -> None:
        def may_go_on() -> bool:
            return self._is_closed or self._is_urgent or (self._is_idle() and not self._is_paused)

        while not (self._is_finished or self._is_closed):
            is_urgent = next(self._long_job, None)
            with self._changed:
                self._is_finished, self._is_urgent = is_urgent is None, bool(is_urgent)
                self._changed.notify_all()
                self._changed.wait_for(may_go_on)
                while (
                    not (is_urgent or self._is_closed) and (left := self._rests_until - time.monotonic()) > 0
                ):
                    self._changed.wait(left)
                    self._changed.wait_for(may_go_on)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._first_free())
                if self._is_closed or not (found := self._first_free()):
                    return
                queue, key = found
                job = queue.pop(key)
                self._running.add(key)
            try:
                job()
            finally:
                with self._changed:
                    self._running.remove(key)
                    self._changed.notify_all()

    def _first_free(self) -> tuple[dict[Hashable, Job], Hashable] | None:
        free = ((queue, key) for queue in self._queues for key in queue if key not in self._running)
        return next(free, None)
