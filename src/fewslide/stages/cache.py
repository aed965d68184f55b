"""Stages: cached steps of work, by which a run resumes, shares results and spreads over a cluster."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError

from fewslide.files import digest, flush_to_disk, read_json, write_json
from fewslide.progress import track
from fewslide.stages import cluster
from fewslide.training import replicas
from fewslide.training.loop import CHECKPOINT

_RECORD = "stage.json"
_dry_run: ContextVar[bool] = ContextVar("asking", default=False)


class _NotDoneError(Exception):
    pass


@dataclass(frozen=True)
class Stage:
    key: str
    folder: Path


class Stages:
    """The cache of stages. A stage's folder exists only once it is complete, and never changes after."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.seconds: dict[str, float] = {}
        """What each stage used so far took to compute, whether now or in an earlier command."""

    def run(
        self,
        kind: str,
        inputs: Mapping[str, Any],
        compute: Callable[[Path], None],
        *,
        version: int,
        replicable: bool = False,
    ) -> Stage:
        """Have `compute` fill a folder, unless that was done before for the same `inputs`.

        `inputs` are all that the contents depend on. Raise the stage's `version` when the same inputs would
        give other contents. After a kill, `compute` finds what it had written, and may resume from there.
        """
        key = f"{kind}-{digest([version, inputs])}"
        folder = self._root / key
        if not folder.exists():
            if _dry_run.get():
                raise _NotDoneError
            complete, ray = partial(_complete, inputs, compute), cluster.active.get()
            if ray and replicable and ray.replicas > 1:
                ray.together(partial(complete, folder))
            else:
                list(cluster.spread(complete, [folder]))
        (folder / CHECKPOINT).unlink(missing_ok=True)
        self.seconds[key] = read_json(folder / _RECORD)["seconds"]
        return Stage(key, folder)


def each[T, R](work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    """Return `work` for each item. On a cluster, the stages inside `work` are first computed in parallel."""
    if cluster.active.get():
        undone = [item for item in items if not _is_done(work, item)]
        for _ in zip(
            track(undone, description), cluster.spread(partial(_discarding_result, work), undone), strict=True
        ):
            pass
        return list(map(work, items))
    return [work(item) for item in track(items, description)]


def _is_done[T](work: Callable[[T], object], item: T) -> bool:
    token = _dry_run.set(True)
    try:
        work(item)
    except _NotDoneError:
        return False
    finally:
        _dry_run.reset(token)
    return True


def _discarding_result[T](work: Callable[[T], object], item: T) -> None:
    work(item)


def _complete(inputs: Mapping[str, Any], compute: Callable[[Path], None], folder: Path) -> None:
    unfinished = folder.with_suffix(".partial")
    if not replicas.is_first():
        compute(unfinished)
        return
    # Two workers may need one stage. The second waits, and then finds it done.
    with FileLock(folder.with_name(".locks") / folder.name):
        if folder.exists():
            return
        unfinished.mkdir(parents=True, exist_ok=True)
        start = time.perf_counter()
        try:
            compute(unfinished)
        except SafetensorError as error:  # How that library reports a full disk, among other things.
            raise OSError(f"{unfinished} cannot be written or read: {error}") from error
        write_json(unfinished / _RECORD, {"seconds": round(time.perf_counter() - start, 3), "inputs": inputs})
        for file in filter(Path.is_file, unfinished.rglob("*")):
            flush_to_disk(file)
        unfinished.rename(folder)
