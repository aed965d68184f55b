"""Time and peak memory of `fewslide train`, before and after each unannotated slide grows tenfold.

A grown slide is a mosaic of ten copies of itself, saved as a pyramid. Other arguments go to `fewslide train`.
"""

import argparse
from pathlib import Path

import numpy as np
from measure import run_command

from fewslide.files import write_csv
from fewslide.study.study import Study
from fewslide.synthetic.canvas import write_pyramid


def write_study(study, text, folder, copies):
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, row in enumerate(study.rows):
        path = row.slide.path.resolve()
        if row.split == "train" and not row.annotations:
            view, path = row.slide.at(row.slide.mpp), Path(f"{index}.tif")
            write_pyramid(folder / path, np.tile(view.read(view.whole), (*copies, 1)), row.slide.mpp, 3)
        annotations = row.annotations and str(row.annotations.resolve())
        facts = {"case": row.case, "site": row.site, "mpp": row.slide.mpp, "split": row.split}
        rows.append({"slide": str(path), "annotations": annotations} | facts)
    write_csv(folder / study.settings.slides, rows)
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options, passed_on = parser.parse_known_args()
    study = Study.load(options.study)
    for name, copies in {"onefold": (1, 1), "tenfold": (2, 5)}.items():
        path = write_study(study, options.study.read_text(), options.out / name, copies)
        cost = run_command("train", path, "--out", path.parent / "run", *passed_on)
        print(f"{name}: {cost}", flush=True)


if __name__ == "__main__":
    main()
