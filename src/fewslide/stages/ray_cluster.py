"""Work as Ray tasks. It needs the extra [ray], which only this module imports."""

import logging
import math
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from fewslide.errors import InputError
from fewslide.extras import needing
from fewslide.models.device import resolve_device
from fewslide.training import replicas

ATTEMPTS = 4
TASK_BYTES = 2 * 10**9
MAX_CHUNK = 16
"""The most items in one task, which loads its model once for all of them."""
QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
"""The first binds Ray to loopback on any system. The second keeps the machine's other users out."""


@contextmanager
def connected(address: str, shared: Path, device: str, count: int) -> Iterator[RayCluster]:
    if address == "local":  # Ray counts every card, even one that PyTorch cannot use.
        device = resolve_device(device)
    elif device == "auto":  # Workers' output is not shown, so this node tells if its card is of no use.
        resolve_device(device)
    with patch.dict(os.environ, QUIET | (PRIVATE if address == "local" else {})):
        with needing("ray", "--ray"):
            import ray
        if ray.is_initialized():
            raise InputError("This program is already connected to Ray. Call ray.shutdown() first.")
        try:
            _start(ray, address)
            yield RayCluster(ray, shared.resolve(), device, count)
        finally:
            ray.shutdown()


@contextmanager
def kept_private() -> Iterator[None]:
    """Keep a local Ray off the network, by the only two patches of its private names.

    Even with no dashboard and no reports, the dashboard's process asks the cloud metadata services who hosts
    the machine. Ray has no switch for that, so the process is not started. The variable that binds Ray to
    loopback is read on import, which the caller's program may have done already.
    """
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _start(ray: Any, address: str) -> None:
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        with kept_private():  # Ray would ask the cloud's metadata about a TPU, too.
            ray.init("local", include_dashboard=False, resources={"TPU": 0}, **options)
        return
    try:
        if "://" in address:
            raise ValueError("Ray's client is not supported")
        ray.init(address, **options)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"No Ray cluster could be joined at {address} ({str(error).partition(chr(10))[0]}). "
            "Give its HOST:PORT, run this on one of its nodes, or use --ray local."
        ) from error


@dataclass(frozen=True)
class RayCluster:
    ray: Any
    shared: Path
    device: str
    replicas: int

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yield the results in order. Ray runs a task again if its worker dies."""
        if not items:
            return
        needs, slots = self._needs(len(items))
        size = min(math.ceil(len(items) / slots / 4), MAX_CHUNK)
        task, stored = self._task(needs, max_retries=ATTEMPTS - 1), self.ray.put(work)
        pending = [task(stored, items[start : start + size]) for start in range(0, len(items), size)]
        # After an error the rest run on: `ray.cancel` can abort this process if a task is just ending.
        for reference in pending:
            with self._explained():
                results = self.ray.get(reference)
            yield from results

    def together(self, work: Callable[[], None]) -> None:
        """Run `work` in all replicas at once. If one dies, they all start again from the checkpoint."""
        with self._explained():
            for _ in range(ATTEMPTS - 1):
                try:
                    return self._as_group(work)
                except self.ray.exceptions.RayError as error:
                    if isinstance(error, InputError | OSError):
                        raise
            return self._as_group(work)

    def _as_group(self, work: Callable[[], None]) -> None:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        needs, slots = self._needs(self.replicas)
        if slots < self.replicas:
            raise InputError(f"{self.replicas} replicas need a CPU or GPU each, but the cluster has {slots}.")
        bundle = {"CPU": needs["num_cpus"], "GPU": needs["num_gpus"], "memory": needs["memory"]}
        group = self.ray.util.placement_group([{k: v for k, v in bundle.items() if v}] * self.replicas)
        task = self._task(needs, max_retries=0, scheduling_strategy=PlacementGroupSchedulingStrategy(group))
        loopback = self.ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
        rendezvous = self.shared / f".partial-rendezvous-{uuid.uuid4().hex}"
        joining = partial(_as_replica, work, rendezvous, self.replicas, self.device, loopback)
        try:
            self.ray.get([task(joining, [rank]) for rank in range(self.replicas)])
        finally:
            self.ray.util.remove_placement_group(group)  # It also ends replicas that wait for a dead one.
            rendezvous.unlink(missing_ok=True)

    def _needs(self, count: int) -> tuple[dict[str, int], int]:
        """Return each task's resources, a GPU or an even share of CPUs, and how many tasks fit at once."""
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        gpus = int(self.device in ("auto", "cuda") and any("GPU" in node for node in nodes))
        nodes = [node for node in nodes if "CPU" in node and node.get("GPU", 0) >= gpus]
        if not nodes:
            raise InputError("No node of the Ray cluster offers a CPU. Start its workers first.")
        memory = int(min(TASK_BYTES, *(node["memory"] for node in nodes)))
        units = "GPU" if gpus else "CPU"
        slots = [int(min(node[units], node["CPU"], node["memory"] // memory)) for node in nodes]
        at_once = [own if gpus else min(math.ceil(count * own / sum(slots)), own) for own in slots]
        cpus = min(int(node["CPU"] // own) for node, own in zip(nodes, at_once, strict=True))
        return {"num_cpus": cpus, "num_gpus": gpus, "memory": memory}, sum(slots)

    def _task(self, needs: dict[str, int], **options: Any) -> Callable[..., Any]:
        """Return a function that submits a task.

        Ray ends a worker after its GPU task only if `ray.remote` itself, not `.options`, is given `num_gpus`.
        A worker that lived on would keep its first card, and that card's memory.
        """
        remote = self.ray.remote(**needs, **options)(_in_worker).remote
        return partial(remote, Path.cwd(), self.shared, needs["num_cpus"])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        errors = self.ray.exceptions
        try:
            yield
        except errors.RayTaskError as error:
            raise error.cause from error
        except errors.RayError as error:
            raise InputError(
                f"Ray lost the work {ATTEMPTS} times ({type(error).__name__}). Its workers may lack memory. "
                "The same command again takes up the work."
            ) from error


def _in_worker[T, R](
    cwd: Path, shared: Path, threads: int, work: Callable[[T], R], items: Sequence[T]
) -> list[R]:
    if not shared.is_dir():
        raise InputError(f"A Ray worker does not see {shared}. Use a folder that all nodes share.")
    with suppress(OSError):  # It matters only for relative paths.
        os.chdir(cwd)
    torch.set_num_threads(threads)
    return list(map(work, items))


def _as_replica(
    work: Callable[[], None], rendezvous: Path, count: int, device: str, loopback: bool, rank: int
) -> None:
    with replicas.joined(rendezvous, rank, count, device, loopback):
        work()
