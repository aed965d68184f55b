"""Dice of the GeoJSON that `predict` exports against a study's test masks, without fewslide's own scoring."""

import argparse
import json
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import fewslide
from fewslide.loading.study import load_study


def exported_dice(study, model, out):
    classes = study.settings.classes
    shared, total = np.zeros((2, len(classes)))
    for row in (row for row in study.rows if row.split == "test"):
        (summary,) = fewslide.predict(model, row.slide.path, out, slide_mpp=row.slide.mpp)
        features = json.loads((out / f"{summary['output']}.geojson").read_text())["features"]
        truth = np.asarray(Image.open(row.annotations))
        ys, xs = np.indices(truth.shape) + 0.5
        for index, name in enumerate(classes):
            shapes = [
                shapely.geometry.shape(f["geometry"])
                for f in features
                if f["properties"]["classification"]["name"] == name
            ]
            found = shapely.contains_xy(shapely.union_all(shapes), xs, ys) & (truth != 255)
            shared[index] += (found & (truth == index)).sum()
            total[index] += found.sum() + (truth == index).sum()
    return dict(zip(classes, (2 * shared / total).round(3).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    print(exported_dice(load_study(options.study), options.model, options.out))
