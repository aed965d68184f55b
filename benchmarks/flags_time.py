"""The CPU time that flags and the confidence map add to `predict`, for the median slide."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import fewslide
from fewslide.flags.reasons import Flagger
from fewslide.outputs.slide_writer import SlideWriter
from fewslide.tasks.segmentation.stitching import CrossFader

seconds = defaultdict(lambda: [0.0, 0.0])
"""For each slide: the time of what was added, and of all."""


def time_method(owner, name, column):
    method = getattr(owner, name)

    def timed(*arguments):
        start = time.process_time()
        result = method(*arguments)
        done = sum(whole > 0 for _, whole in seconds.values())
        seconds[done][column] += time.process_time() - start
        return result

    setattr(owner, name, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--slide-mpp", type=float)
    options = parser.parse_args()
    time_method(SlideWriter, "_write", 1)
    time_method(SlideWriter, "_write_confidence", 0)
    time_method(CrossFader, "_keep_confidence", 0)
    time_method(Flagger, "flags", 0)
    with tempfile.TemporaryDirectory() as out:
        fewslide.predict(options.model, options.slides, out, slide_mpp=options.slide_mpp, device="cpu")
    added, whole = np.transpose(list(seconds.values()))
    before = whole - added
    print(f"{np.median(added):.4f} s on {np.median(before):.3f} s: {np.median(added / before):.1%} more")


if __name__ == "__main__":
    main()
