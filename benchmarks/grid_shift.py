"""Count objects on a mosaic of real test patches, moved by odd amounts against the predictor's grid."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import fewslide
from fewslide.loading.study import load_study

SIDE, ACROSS, MARGIN = 448, 5, 640


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    study = load_study(options.study)
    rows = [row for row in study.rows if row.split == "test" and min(row.slide.size) >= SIDE][: ACROSS**2]
    patches = np.array([np.asarray(Image.open(row.slide.path))[:SIDE, :SIDE] for row in rows])
    mosaic = np.vstack([np.hstack(line) for line in np.split(patches, ACROSS)])
    options.out.mkdir(parents=True, exist_ok=True)
    for shift in (64, 165, 397, 575):
        path, around = options.out / f"{shift}.tif", (shift, MARGIN - shift)
        Image.fromarray(np.pad(mosaic, (around, around, (0, 0)), constant_values=240)).save(path)
        sections = fewslide.predict(options.model, path, options.out / "found", slide_mpp=study.settings.mpp)
        print(f"{shift} px: {sum(section['objects'] for section in sections)} objects")


if __name__ == "__main__":
    main()
