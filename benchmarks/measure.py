"""Running a command in a process of its own, for its time and peak memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

FEWSLIDE = sys.executable, "-c", "from fewslide.cli import main; main()"
NO_TELEMETRY = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
"""A process starts with its parent's peak memory, so its parent must be small."""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def run(*words, **environment):
    """Wall time, and the peak resident memory (on Linux). The output is shown only on failure."""
    threads = {"OMP_NUM_THREADS": str(os.cpu_count())}  # Ultralytics would otherwise take one.
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *map(str, words)],
        env=threads | os.environ | NO_TELEMETRY | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return Cost(time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024 / 1e9)


def run_command(*arguments, **environment):
    return run(*FEWSLIDE, *arguments, **environment)
