"""Commands run in a process of their own, to which something happens."""

import gc
import multiprocessing
import os
import resource
import signal
import sys

import torch
from helpers import without_plots

from fewslide.cli import app
from fewslide.training import loop

# Each process is forked from one that has imported PyTorch but never used its threads.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "torch._dynamo", "fewslide.cli", "fewslide.workflows.train"])
KILLED = -signal.SIGKILL


def run(arguments, out, *, send=None, at=0, largest_file=None):
    """The exit status, and how often the command touched `out`. It gets the signal `send` at touch `at`."""
    touches = _context.RawValue("i", 0)
    words = [*map(str, arguments), "--out", str(out)]
    process = _context.Process(target=_command, args=(words, touches, send, at, largest_file))
    process.start()
    process.join()
    return process.exitcode, touches.value


@without_plots()
def _command(words, touches, send, at, largest_file):
    def watch(event, details):
        writes = event in ("os.rename", "os.remove") or (event == "open" and details[2] & os.O_ACCMODE)
        if writes and str(details[0]).startswith(words[-1]):
            touches.value += 1
            if touches.value == at:
                os.kill(os.getpid(), send)

    gc.disable()  # A collection would copy all the memory that the fork shares.
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS = 0
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.addaudithook(watch)
    app(words)
