"""Time and memory of turning a segmentation into polygons: python benchmarks/tracing.py SIDE

The raster is SIDE px square: one class runs through all of it, round islands of three others.
"""

import resource
import sys
import time

import cv2
import numpy as np
import shapely

from fewslide.annotations.tracing import trace
from fewslide.slides.grid import cover
from fewslide.slides.rasters import Mosaic
from fewslide.slides.slide import Slide, View

STRIDE = 8


def segmentation(side):
    random, cells = np.random.default_rng(0), side // STRIDE
    scores = np.zeros((cells, cells, 4), np.float32) + np.float32([1.5, 0.5, 0, -0.5])
    for grain in (2, 8, 64):
        noise = random.standard_normal((cells // grain + 2, cells // grain + 2, 4), np.float32)
        scores += cv2.resize(noise, (cells, cells), interpolation=cv2.INTER_CUBIC) * 0.6
    mosaic = Mosaic((side, side), 2.0)
    for window in cover(mosaic.size, 1024):
        matrix = np.array([[1, 0, window.x], [0, 1, window.y]]) / STRIDE
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        mosaic.put(window.x, window.y, cv2.warpAffine(scores, matrix, window[2:], flags=flags).argmax(2))
    return mosaic


if __name__ == "__main__":
    side = int(sys.argv[1])
    mosaic, view = segmentation(side), View(Slide(None, (2 * side, 2 * side), 0.5, ""), 0, 2, 2.0)
    start = time.process_time()
    polygons = np.concatenate(list(trace(mosaic, view).values()))
    print(
        f"{side**2 / 1e6:.0f} Mpx: {time.process_time() - start:.1f} s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB, {len(polygons)} polygons, "
        f"{shapely.get_num_coordinates(polygons).sum()} vertices, "
        f"at most {shapely.get_num_interior_rings(polygons).max()} holes in one"
    )
