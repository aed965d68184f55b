"""Where work runs: here, or on Ray while `on_ray` lasts."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from fewslide.errors import InputError

if TYPE_CHECKING:
    from fewslide.stages.ray_cluster import RayCluster

active: ContextVar[RayCluster | None] = ContextVar("cluster", default=None)
"""The current cluster. It is set in the driver, and never in a worker."""


@contextmanager
def on_ray(address: str | None, shared: Path, device: str, replicas: int = 1) -> Iterator[None]:
    """Run the block's stages on Ray, if there is an address. Every node must see the folder `shared`."""
    if replicas < 1 or (replicas > 1 and address is None):
        raise InputError("Replicas are 1 or more, and several need Ray: add --ray local, or --ray ADDRESS.")
    if replicas > 1 and sys.platform == "win32":
        raise InputError("Replicas do not run on Windows. Leave out --replicas, or use Linux or WSL.")
    if address is None:
        yield
        return
    from fewslide.stages.ray_cluster import connected

    with connected(address, shared, device, replicas) as cluster:
        token = active.set(cluster)
        try:
            yield
        finally:
            active.reset(token)


def spread[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map `work` over the items, on the cluster if there is one."""
    cluster = active.get()
    return cluster.map(work, items) if cluster else map(work, items)
