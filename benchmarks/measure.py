"""Running a fewslide command in a process of its own, for its time and peak memory."""

import os
import subprocess
import sys
import time


def run_command(*arguments):
    """Seconds of wall time, and the peak resident memory in GB (on Linux)."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", "from fewslide.cli import main; main()", *map(str, arguments)]
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"fewslide {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6
