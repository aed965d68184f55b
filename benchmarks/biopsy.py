"""`fewslide predict` on a needle biopsy: slanted cores of 1 mm, cut from a cohort's regions, in an SVS file.

The first run makes the model's graphs, as `train` would have.
"""

import argparse
import math
import os
import tempfile
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from measure import run_command
from mosaic import GLASS, TILE, regions_of, write_svs

from fewslide.slides.grid import cover

SLIDE_MM, CORE_MM, MPP = (16, 12), 1.0, 0.25
SLANTS = 12, -20
"""Of each core, in degrees."""
GLASS_NOISE = 2


def biopsy_picture(study_path, tissue_mm2):
    """Return the slide at the cohort's resolution, the mask of its cores, and that resolution."""
    regions, mpp = regions_of(study_path)
    width, height = (round(side * 1000 / mpp) for side in SLIDE_MM)
    across, down = (math.ceil(side / len(regions[0])) for side in (width, height))
    rows = [[regions[(y * across + x) % len(regions)] for x in range(across)] for y in range(down)]
    picture, cores = (
        np.vstack([np.hstack(row) for row in rows])[:height, :width],
        np.zeros((height, width), "B"),
    )
    size = np.array([tissue_mm2 / len(SLANTS) / CORE_MM, CORE_MM]) * 1000 / mpp
    for index, slant in enumerate(SLANTS):
        centre = width / 2, height * (index + 0.5) / len(SLANTS)
        cv2.fillConvexPoly(cores, cv2.boxPoints((centre, size, slant)).round().astype(np.int32), 1)
    picture[cores == 0] = GLASS
    return picture, cores, mpp


def write_biopsy(path, study_path, tissue_mm2):
    """Write the slide, with a camera's noise on its glass. Return the area of the cores, in mm²."""
    picture, cores, working = biopsy_picture(study_path, tissue_mm2)
    width, height = (round(side * 1000 / MPP) for side in SLIDE_MM)
    noise = np.random.default_rng(0).normal(0, GLASS_NOISE, (TILE, TILE, 3)).round().astype(np.int16)

    def encoded(pixels):
        return imagecodecs.jpeg8_encode((pixels + noise).clip(0, 255).astype(np.uint8), level=80)

    def tiles(factor):
        step, glass = MPP * factor / working, encoded(GLASS)
        source = picture if step <= 1 else cv2.blur(picture, (round(step),) * 2)
        for window in cover((width // factor, height // factor), TILE):
            left, top, right, bottom = map(int, window.level0(step))
            if not cores[top : bottom + 1, left : right + 1].any():
                yield glass
                continue
            matrix = np.array([[step, 0, window.x * step], [0, step, window.y * step]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            yield encoded(cv2.warpAffine(source, matrix, (TILE, TILE), flags=flags, borderValue=(GLASS,) * 3))

    write_svs(path, (width, height), MPP, (1, 4, 16, 32), tiles)
    return int(cores.sum()) * (working / 1000) ** 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--mm2", type=float, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEWSLIDE_CACHE"], slide = folder, Path(folder, "biopsy.svs")
        print(f"{write_biopsy(slide, options.study, options.mm2):.1f} mm² of tissue")
        for run, cache in enumerate(["cold", "warm", "warm", "warm"]):
            cost = run_command("predict", options.model, slide, "--out", Path(folder, str(run)))
            print(f"{cache}: {cost}", flush=True)


if __name__ == "__main__":
    main()
