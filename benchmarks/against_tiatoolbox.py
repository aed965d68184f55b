"""Whole commands on one slide: TIAToolbox and fewslide with the same UNet++, and fewslide's default model."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measure import run, run_command, threads, warm_up
from mosaic import kept_mosaic

from fewslide.models.bundle import model_folder

MPP = 0.5
PEER = Path(__file__).parent / "peers/segment.py"


def race(options, out):
    slide = kept_mosaic(options.slides or out, options.study, options.mm2, MPP)
    print(f"{options.mm2:g} mm², with OMP_NUM_THREADS={threads()}", flush=True)
    warm_up(slide, options.default, options.study)
    peer = run(options.python, PEER, options.unet, slide, out / "peer", options.batch)
    print(f"TIAToolbox, UNet++: {peer}", flush=True)
    arms = [("default", options.default, {}), ("UNet++", options.unet, {})]
    arms += [(f"{arm} in fp32", model, {"FEWSLIDE_FP32": "1"}) for arm, model, _ in arms if options.fp32]
    for arm, model, environment in arms:
        own = run_command("predict", model, slide, "--out", out / arm, **environment)
        alike = f"; {share_alike(out / 'peer', out / arm):.2%} alike" if model == options.unet else ""
        print(f"fewslide, {arm}: {own}; {peer.seconds / own.seconds:.1f}x{alike}", flush=True)


def share_alike(peer_folder, own_folder):
    theirs = np.load(peer_folder / "corner.npy")
    ours = tifffile.imread(next(own_folder.glob("*.mask.ome.tif")))
    shared = tuple(map(slice, np.minimum(theirs.shape, ours.shape)))
    return (ours[shared] == theirs[shared])[ours[shared] != 255].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="Of an environment with peers/requirements.txt.")
    parser.add_argument("study", type=Path)
    parser.add_argument("unet", type=lambda path: model_folder(Path(path)))
    parser.add_argument("default", type=Path)
    parser.add_argument(
        "--mm2", type=float, default=85, help=f"Of tissue, which fills a slide of {MPP} µm/px."
    )
    parser.add_argument("--slides", type=Path, help="A folder in which generated slides are kept for reuse.")
    parser.add_argument("--batch", type=int, default=1, help="TIAToolbox's. Its own default is 8.")
    parser.add_argument("--fp32", action="store_true", help="Also with fewslide held to fp32.")
    with tempfile.TemporaryDirectory() as out:
        race(parser.parse_args(), Path(out))


if __name__ == "__main__":
    main()
