"""Stages: the one mechanism for resuming work and for sharing it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fewslide.files import digest, flush_to_disk, read_json, write_json
from fewslide.training.loop import CHECKPOINT

FORMAT = 1
"""Part of every key. It goes up when the same inputs would give a stage other contents."""
_RECORD = "stage.json"


@dataclass(frozen=True)
class Stage:
    key: str
    folder: Path


class Stages:
    """A stage's folder exists only once the stage is complete, and never changes after that."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.seconds: dict[str, float] = {}
        """What each stage used so far took to compute, whether now or in an earlier command."""

    def run(self, kind: str, inputs: Mapping[str, Any], compute: Callable[[Path], None]) -> Stage:
        """Have `compute` fill a folder, unless that was done before for the same `inputs`.

        After a kill, `compute` finds what it had written, and may resume from a checkpoint.
        """
        key = f"{kind}-{digest([FORMAT, inputs])}"
        folder = self._root / key
        if not folder.exists():
            partial = self._root / f"{key}.partial"
            partial.mkdir(parents=True, exist_ok=True)
            start = time.perf_counter()
            try:
                compute(partial)
            except SafetensorError as error:  # How that library reports a full disk, among other things.
                raise OSError(f"{partial} cannot be written or read: {error}") from error
            write_json(
                partial / _RECORD, {"seconds": round(time.perf_counter() - start, 3), "inputs": inputs}
            )
            for file in filter(Path.is_file, partial.rglob("*")):
                flush_to_disk(file)
            partial.rename(folder)
        (folder / CHECKPOINT).unlink(missing_ok=True)
        self.seconds[key] = read_json(folder / _RECORD)["seconds"]
        return Stage(key, folder)
