"""Work on threads, such as reading while computing."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any


def cpu_threads() -> int:
    """Return how many threads may compute. PyTorch decides, if it is loaded."""
    return getattr(sys.modules.get("torch"), "get_num_threads", allowed_cores)()


def allowed_cores() -> int:
    """Return how many cores this process may use, by its affinity and OMP_NUM_THREADS."""
    cores, limit = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(int(limit), cores) or cores if limit.strip().isdecimal() else cores


def prefetch[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """Map `function` over the items on threads, a few items ahead. With no workers, use no threads."""
    if not workers:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def in_background(workers: int) -> Iterator[Callable[..., Future[Any]]]:
    """Provide a function that starts a call on a thread or, with no workers, makes it at once.

    The block ends when all calls have, and raises the first one's error. Its own error cancels the rest.
    """
    futures: list[Future[Any]] = []
    pool = ThreadPoolExecutor(max(workers, 1))

    def start(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        futures.append(pool.submit(function, *arguments) if workers else Future())
        if not workers:
            futures[-1].set_result(function(*arguments))
        return futures[-1]

    try:
        yield start
        for future in futures:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
