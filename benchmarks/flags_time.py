"""The CPU time that flags and the confidence map add to `predict`, after the model has loaded."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import fewslide
from fewslide.flags.reasons import Flagger
from fewslide.outputs.slide_writer import SlideWriter
from fewslide.tasks.segmentation.stitching import CrossFader

seconds = Counter()


def time_method(owner, name):
    method = getattr(owner, name)

    def timed(*arguments):
        start = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - start
        return result

    setattr(owner, name, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--slide-mpp", type=float)
    options = parser.parse_args()
    time_method(SlideWriter, "_write")
    time_method(SlideWriter, "_write_confidence")
    time_method(CrossFader, "_keep_confidence")
    time_method(Flagger, "flags")
    with tempfile.TemporaryDirectory() as out:
        fewslide.predict(options.model, options.slides, out, slide_mpp=options.slide_mpp, device="cpu")
    whole = seconds.pop("_write")
    before = whole - seconds.total()
    print(f"{before:.2f} s without them, {seconds.total() / before:.1%} more with them")
    print(", ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))


if __name__ == "__main__":
    main()
