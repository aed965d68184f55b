"""Reading while computing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from fewslide.models.device import Device

T = TypeVar("T")
R = TypeVar("R")


def ahead(function: Callable[[T], R], items: Iterable[T], device: Device) -> Iterator[R]:
    """`map`, worked out on threads a few items early, if the network leaves the processor free for that."""
    if device.name == "cpu" and torch.get_num_threads() <= 4:
        yield from map(function, items)
        return
    workers = min(torch.get_num_threads(), 8)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
