"""Time and peak memory of `fewslide train`, before and after each unannotated slide grows tenfold.

A grown slide is a mosaic of ten copies of itself, saved as a pyramid. Other arguments go to `fewslide train`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import run_command
from studies import write_study

from fewslide.loading.study import load_study
from fewslide.slides.slide import Slide
from fewslide.synthetic.canvas import write_pyramid


def grown(row, path, copies):
    if row.split == "test" or row.annotations:
        return row
    view = row.slide.at(row.slide.mpp)
    write_pyramid(path, np.tile(view.read(view.whole), (*copies, 1)), row.slide.mpp, 3)
    return replace(row, slide=Slide.open(path, row.slide.mpp))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options, passed_on = parser.parse_known_args()
    study = load_study(options.study)
    for name, copies in {"onefold": (1, 1), "tenfold": (2, 5)}.items():
        folder = options.out / name
        folder.mkdir(parents=True, exist_ok=True)
        rows = [grown(row, folder / f"{index}.tif", copies) for index, row in enumerate(study.rows)]
        path = write_study(options.study, rows, folder)
        print(f"{name}: {run_command('train', path, '--out', folder / 'run', *passed_on)}", flush=True)


if __name__ == "__main__":
    main()
