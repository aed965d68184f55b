"""Processor time and peak memory of loading very large annotation files and flat images."""

import argparse
import json
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.reading import read_drawing
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

SIDE = 20_000


def write(folder):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 13)
    ring = 8 * np.column_stack([np.cos(angles), np.sin(angles)])
    for count in (50_000, 500_000):
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [(ring + centre).round(2).tolist()]},
                "properties": {"classification": {"name": "Tumor"}},
            }
            for centre in rng.uniform(10, SIDE - 10, (count, 2))
        ]
        (folder / f"{count}.geojson").write_text(json.dumps(features))
    picture = Image.fromarray(rng.integers(256, size=(400, 400, 3), dtype=np.uint8))
    picture = picture.resize((SIDE, SIDE), Image.Resampling.NEAREST)
    picture.save(folder / "flat.jpg")
    picture.save(folder / "flat.png", compress_level=1)


def load(path):
    start = time.process_time()
    if path.suffix == ".geojson":
        read_drawing(path, Slide.open(path.with_name("flat.jpg"), 1), Conventions(["Tumor"]))
    else:
        Slide.open(path, 1).at(1).read(Window(SIDE // 2, SIDE // 2, 512, 512))
    seconds, memory = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {memory:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    names = "50000.geojson", "500000.geojson", "flat.jpg", "flat.png"
    for work, path in [(write, folder), *((load, folder / name) for name in names)]:
        process = multiprocessing.get_context("spawn").Process(target=work, args=(path,))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
