"""How each command's processor time grows with ten times the slides, the shapes and the classes.

usage: growth.py [--slides 100] [--shapes 200] [--classes 3] [COMMAND...]

The slides are small and the network is tiny, so that the cost of bookkeeping shows. A factor near 10 is
linear, and one near 100 is quadratic.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import fewslide

SIDE = 192
TINY = {"encoder": "test_resnet", "network.encoder": "test_resnet", "network.pretrained": False}
TINY |= {"training.tile": 64, "training.batch": 2, "training.steps": 3, "auto.windows": 6}
TINY |= {"style.steps": 2, "swarm.tile": 32, "style.shared": True}


def commands(folder):
    study, model, slides = folder / "lab/study.toml", folder / "run/model", folder / "lab/slides"
    return {
        "init": lambda: fewslide.init(folder / "lab/slides", slide_mpp=1),
        "check": lambda: fewslide.check(study, folder / "check", settings=TINY),
        "train": lambda: fewslide.train(study, folder / "run", settings=TINY),
        "predict": lambda: fewslide.predict(model, slides, folder / "predictions", slide_mpp=1),
        "evaluate": lambda: fewslide.evaluate(model, study, folder / "scores"),
        "explain": lambda: fewslide.explain(model, study, folder / "why", errors=2),
        "suggest": lambda: fewslide.suggest(study, 3, folder / "next", settings=TINY),
        "review": lambda: fewslide.review(study, folder / "run"),
        "shift": lambda: fewslide.shift(study, folder / "run", crops=8),
        "compare": lambda: fewslide.compare(study, folder / "compared", repeats=1, settings=TINY),
    }


def write_study(folder, task, slides, shapes, classes):
    """A tenth of the slides are annotated and a tenth are tested. The first slide has `shapes` shapes."""
    rng, names = np.random.default_rng(0), [f"class {index}" for index in range(classes)]
    (folder / "slides").mkdir(parents=True)
    rows = ["slide,annotations,case,site,mpp,split"]
    for number in range(slides):
        count = shapes if number == 0 else 144
        across = int(np.ceil(count**0.5))
        side = max(SIDE, 16 * across)
        pixels = rng.integers(40, 200, (side, side, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"slides/{number}.jpg")
        role = {0: "train", 5: "test"}.get(number % 10)
        if role:
            corners = 16 * np.array([divmod(index, across) for index in range(count)])
            width = 16 if task == "segment" else 10
            features = [
                {
                    "type": "Feature",
                    "geometry": shapely.geometry.mapping(shapely.box(x, y, x + width, y + width)),
                }
                | {"properties": {"classification": {"name": names[int(x // 144 + number // 10) % classes]}}}
                for x, y in corners.tolist()
            ]
            (folder / f"slides/{number}.geojson").write_text(json.dumps(features))
        labels = f"slides/{number}.geojson" if role else ""
        rows.append(f"slides/{number}.jpg,{labels},P{number},S{number % 3},1,{role or 'train'}")
    (folder / "slides.csv").write_text("\n".join(rows))
    settings = f'task = "{task}"\nslides = "slides.csv"\nmpp = 1.0\nclasses = {json.dumps(names)}\n'
    (folder / "study.toml").write_text(settings)


def timed(task, chosen, **counts):
    with tempfile.TemporaryDirectory() as name:
        write_study(Path(name) / "lab", task, **counts)
        seconds = {}
        for command, run in commands(Path(name)).items():
            if command in chosen or command == "train":
                start = time.process_time()
                run()
                seconds[command] = time.process_time() - start
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = {"slides": 100, "shapes": 200, "classes": 3}
    for name, count in usual.items():
        parser.add_argument(f"--{name}", type=int, default=count)
    parser.add_argument("--task", default="segment")
    parser.add_argument("commands", nargs="*", default=list(commands(Path())))
    options = parser.parse_args()
    usual = {name: getattr(options, name) for name in usual}
    timed(options.task, options.commands, **usual | {"slides": 30})  # The imports.
    base = timed(options.task, options.commands, **usual)
    larger = {
        name: timed(options.task, options.commands, **usual | {name: 10 * usual[name]}) for name in usual
    }
    print("| Command | Seconds | " + " | ".join(f"{10 * usual[name]:,} {name}" for name in usual) + " |")
    for command, seconds in base.items():
        print(
            f"| `{command}` | {seconds:.1f} | "
            + " | ".join(f"{own[command]:.1f}" for own in larger.values())
            + " |"
        )


if __name__ == "__main__":
    main()
