"""Train each method on one study through the CLI, and print its test scores, time and memory.

Methods share finished stages, so only the first one's wall time is that of a run from nothing.
"Stages" is the time of all stages that a method needs, whichever method computed them.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import shapely
from measure import run_command, with_interval
from PIL import Image

import fewslide
from fewslide.study.settings import METHODS
from fewslide.study.study import Study


def exported_dice(study, run):
    """Dice of the GeoJSON that `predict` exports against the test masks, without fewslide's own scoring."""
    classes = study.settings.classes
    shared, total = np.zeros((2, len(classes)))
    for row in (row for row in study.rows if row.split == "test"):
        (summary,) = fewslide.predict(
            run / "model", row.slide.path, run / "predictions", slide_mpp=row.slide.mpp
        )
        features = json.loads((run / "predictions" / f"{summary['output']}.geojson").read_text())["features"]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `fewslide train`.")
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", help="Comma-separated. The default is all of the task's.")
    options, passed_on = parser.parse_known_args()
    study, previous = Study.load(options.study), None
    for method in options.methods.split(",") if options.methods else METHODS[study.settings.task]:
        run = options.out / method
        if previous and not run.exists():
            shutil.copytree(previous / "stages", run / "stages", copy_function=os.link)
        seconds, memory = run_command("train", options.study, "--method", method, "--out", run, *passed_on)
        metrics, previous = json.loads((run / "metrics.json").read_text()), run
        test = metrics["test"]
        print(f"{method}: {seconds:.0f} s, stages {metrics['stage_seconds']:.0f} s, {memory:.1f} GB")
        for name, scores in test["classes"].items():
            print(f"  {name}: {with_interval(scores[metrics['score']], scores['interval'])}")
        for name, scores in {"all": test, **test["by_category"]}.items():
            print(f"  mean, {name}: {with_interval(scores['mean'], scores['interval'])}", flush=True)
        if study.settings.task == "segment":
            print(f"  exported GeoJSON: {exported_dice(study, run)}", flush=True)


if __name__ == "__main__":
    main()
