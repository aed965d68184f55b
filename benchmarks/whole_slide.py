"""`fewslide predict` on a slide of 100,000 px at 0.25 µm/px, beside bare decoding plus the bare network."""

import argparse
import tempfile
import time
from pathlib import Path

from measure import run_command, threads, warm_up
from mosaic import kept_mosaic

from fewslide.inference.predictor import Predictor
from fewslide.slides.grid import cover
from fewslide.slides.slide import Slide

SAMPLE = 24


class Discarding:
    """A stitcher that does nothing."""

    def add(self, view, window, output):
        pass

    def finish(self):
        return None


def bare_seconds(predictor, path):
    """Of decoding and the network on all cores, for the windows with tissue. A sample is timed."""
    config, slide = predictor.config, Slide.open(path)
    view, tissue = slide.at(config.mpp), predictor.task.stitching.tissue(slide, config)
    windows = [
        w for w in cover(view.size, config.window, config.overlap) if tissue.touches(w.level0(view.scale))
    ]
    for sample in (windows[-4:], windows[:SAMPLE]):  # The first compiles the network.
        start = time.perf_counter()
        predictor.predict(slide, tissue, config.confidence, only=sample, stitcher=Discarding())
    seconds = time.perf_counter() - start
    return seconds * sum(w.width * w.height for w in windows) / sum(w.width * w.height for w in sample)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument(
        "--mm2", type=float, nargs="+", default=[125, 250, 500], help="Of tissue, in 4 pieces."
    )
    parser.add_argument("--side", type=int, default=100_000)
    parser.add_argument("--slides", type=Path, help="A folder in which generated slides are kept for reuse.")
    options = parser.parse_args()
    print(f"OMP_NUM_THREADS={threads()}", flush=True)
    for mm2 in options.mm2:
        with tempfile.TemporaryDirectory() as name:
            out = Path(name)
            slide = kept_mosaic(options.slides or out, options.study, mm2, 0.25, options.side, pieces=2)
            warm_up(slide, options.model, options.study)
            own = run_command("predict", options.model, slide, "--out", out / "results")
            bare = bare_seconds(Predictor.open(options.model, "cpu"), slide)
        print(f"{mm2:g} mm²: {own}; bare {bare:.1f} s; {own.seconds / bare:.2f} times that", flush=True)


if __name__ == "__main__":
    main()
