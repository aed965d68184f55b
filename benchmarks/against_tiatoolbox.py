"""Whole commands on one slide: TIAToolbox and fewslide with the same UNet++, and fewslide's default model."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measure import run, run_command
from mosaic import write_mosaic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="Of an environment with peers/requirements.txt.")
    parser.add_argument("study", type=Path)
    parser.add_argument("unet", type=Path)
    parser.add_argument("default", type=Path)
    parser.add_argument("--side", type=int, default=12_288, help="Of the slide, at 0.5 µm/px.")
    parser.add_argument("--mm2", type=float, default=1000, help="Of tissue. By default it fills the slide.")
    parser.add_argument("--fp32", action="store_true", help="Also with fewslide held to fp32.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        out, slide = Path(name), Path(name) / "slide.svs"
        print(f"{write_mosaic(slide, options.study, options.side, 0.5, options.mm2):.0f} mm² of tissue")
        script = Path(__file__).parent / "peers/segment.py"
        peer = run(options.python, script, options.unet, slide, out / "peer")
        print(f"TIAToolbox, UNet++: {peer}", flush=True)
        theirs = np.load(out / "peer/corner.npy")
        arms = [("UNet++", options.unet, {}), ("default", options.default, {})]
        arms += [(f"{arm} in fp32", model, {"FEWSLIDE_FP32": "1"}) for arm, model, _ in arms if options.fp32]
        for arm, model, environment in arms:
            own = run_command("predict", model, slide, "--out", out / arm, **environment)
            ours = tifffile.imread(out / arm / "slide.mask.ome.tif")[: len(theirs), : theirs.shape[1]]
            same = (ours == theirs)[ours != 255].mean()
            print(f"fewslide, {arm}: {own}; {peer.seconds / own.seconds:.1f}x; {same:.2%} alike", flush=True)


if __name__ == "__main__":
    main()
