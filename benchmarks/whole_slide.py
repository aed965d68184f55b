"""Lay a cohort's real patches out as a pyramidal slide, and time `fewslide predict` on it."""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from measure import run_command
from PIL import Image

from fewslide.study.study import Study

TILE = 384


def write_slide(path, patches, side, tissue_side, mpp):
    """A square of patches in the top left corner of glass."""
    glass = np.full((TILE, TILE, 3), 240, np.uint8)
    count, filled = side // TILE, tissue_side // TILE
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for factor in (1, 4, 8):
            small = [np.asarray(Image.fromarray(patch).reduce(factor)) for patch in [*patches, glass]]
            encoded = [imagecodecs.jpeg8_encode(patch, level=90) for patch in small]
            places = ((row, column) for row in range(count) for column in range(count))
            tiles = (
                encoded[(y * filled + x) % len(patches) if max(x, y) < filled else -1] for y, x in places
            )
            writer.write(
                tiles,
                shape=(count * TILE // factor, count * TILE // factor, 3),
                dtype=np.uint8,
                tile=(TILE // factor, TILE // factor),
                compression="jpeg",
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--side", type=int, required=True, help="Of the slide, in pixels.")
    parser.add_argument("--tissue-side", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    study = Study.load(options.study)
    pictures = (
        np.asarray(Image.open(row.slide.path).convert("RGB")) for row in study.rows if row.split == "test"
    )
    patches = [picture[:TILE, :TILE] for picture in pictures if min(picture.shape[:2]) >= TILE]
    options.out.mkdir(parents=True, exist_ok=True)
    slide = options.out / "slide.tif"
    write_slide(slide, patches, options.side, options.tissue_side, study.settings.mpp)
    seconds, memory = run_command("predict", options.model, slide, "--out", options.out / "predictions")
    print(f"{seconds:.0f} s, {memory:.2f} GB")


if __name__ == "__main__":
    main()
