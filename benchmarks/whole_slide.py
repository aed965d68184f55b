"""`fewslide predict` on a slide of 100,000 px at 0.25 µm/px, beside bare decoding plus the bare network."""

import argparse
import tempfile
import time
from pathlib import Path

from measure import run_command
from mosaic import write_mosaic

from fewslide.inference.compiled import Compiler
from fewslide.inference.loading import load_model
from fewslide.models.device import Device
from fewslide.slides.grid import cover
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue
from fewslide.threads import prefetch

SAMPLE = 60


def bare_seconds(model, path):
    """Of decoding and the compiled network on all cores, for the windows with tissue. A sample is timed."""
    config, device, slide = model.config, Device.choose("cpu"), Slide.open(path)
    view, tissue = slide.at(config.mpp), find_tissue(slide, True)
    windows = [
        w for w in cover(view.size, config.window, config.overlap) if tissue.touches(w.level0(view.scale))
    ]
    whole = [window for window in windows if window[2:] == (config.window,) * 2]
    sample, network = whole[:: max(len(whole) // SAMPLE, 1)], device.place(model.network).eval()

    def maps(window):
        return network.maps(device.images(view.read(window)[None]))

    with (
        Compiler(network, config.window, device).serving(len(whole)),
        device.in_streams(len(sample)) as streams,
    ):
        list(prefetch(maps, sample[:4], streams))
        start = time.perf_counter()
        list(prefetch(maps, sample, streams))
        seconds = time.perf_counter() - start
    return seconds / len(sample) * sum(w.width * w.height for w in windows) / config.window**2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument(
        "--mm2", type=float, nargs="+", default=[125, 250, 500], help="Of tissue, in 4 pieces."
    )
    options = parser.parse_args()
    for wanted in options.mm2:
        with tempfile.TemporaryDirectory() as out:
            slide = Path(out) / "slide.svs"
            mm2 = write_mosaic(slide, options.study, 100_000, 0.25, wanted, pieces=2)
            own = run_command("predict", options.model, slide, "--out", out)
            bare = bare_seconds(load_model(options.model), slide)
        print(f"{mm2:.0f} mm²: {own}; bare {bare:.1f} s; {own.seconds / bare:.2f} times that", flush=True)


if __name__ == "__main__":
    main()
