"""Running a command in a process of its own, for its time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FEWSLIDE = sys.executable, "-c", "from fewslide.cli import main; main()"
NO_TELEMETRY = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
"""Without it, an environment that was installed uncompiled would be compiled anew in each run."""
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
"""A process starts with its parent's peak memory, so its parent must be small."""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def threads():
    """Return what each command gets as OMP_NUM_THREADS. Without it, Ultralytics would take one."""
    return os.environ.get("OMP_NUM_THREADS") or str(os.process_cpu_count())


def run(*words, **environment):
    """Wall time, and the peak resident memory (on Linux). The output is shown only on failure."""
    inherited = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}  # fewslide's.
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *map(str, words)],
        env=inherited | {"OMP_NUM_THREADS": threads()} | NO_TELEMETRY | KEEP_BYTECODE | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return Cost(time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024 / 1e9)


def run_command(*arguments, **environment):
    return run(*FEWSLIDE, *arguments, **environment)


def warm_up(slide, model, study):
    """Have the system cache the slide, and fewslide the model's graph, as it has after `train`."""
    from mosaic import kept_mosaic  # Other benchmarks measure without importing fewslide.

    with slide.open("rb") as file:
        while file.read(1 << 24):
            pass
    with tempfile.TemporaryDirectory() as out:
        run_command(
            "predict", model, kept_mosaic(Path(out), study, 0.25, 0.5), "--out", Path(out) / "results"
        )
