"""Running a command in a process of its own, for its time and peak memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

FEWSLIDE = sys.executable, "-c", "from fewslide.cli import main; main()"
NO_TELEMETRY = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
WITHOUT_BF16 = {"FEWSLIDE_FP32": "1", "ONEDNN_MAX_CPU_ISA": "AVX2"}
"""Holds PyTorch's and OpenVINO's kernels to the instructions of an older processor."""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def run(*words, **environment):
    """Wall time, and the peak resident memory (on Linux). The output is shown only on failure."""
    threads = {"OMP_NUM_THREADS": str(os.cpu_count())}  # Ultralytics would otherwise take one.
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, words)),
        env=threads | os.environ | NO_TELEMETRY | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output.decode()[-3000:])
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1e6)


def run_command(*arguments, **environment):
    return run(*FEWSLIDE, *arguments, **environment)
