"""How often clean and spoilt images are flagged, for a model that learnt from a study's training rows."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from spoilings import HELD_OUT, TUNING

from fewslide.flags.appearance import usual_ranges
from fewslide.flags.reasons import Flagger
from fewslide.loading.study import load_study
from fewslide.models.bundle import ModelConfig
from fewslide.slides.slide import Slide


def spoilt(slide, spoil, folder):
    """Return a spoilt copy of the slide, compressed afterwards as a scanner would."""
    view = slide.at(slide.mpp)
    path = folder / f"{len(list(folder.iterdir()))}.jpg"
    Image.fromarray(spoil(view.read(view.whole))).save(path, quality=90)
    return Slide.open(path, slide.mpp)


def spread(rows, count):
    return [rows[index] for index in np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def split(rows, tuning):
    """Return the rows to learn from and those to flag. For tuning, both are training rows."""
    train = [row for row in rows if row.split == "train"]
    if not tuning:
        return train, [row for row in rows if row.split == "test"]
    groups = [row.site if len({row.site for row in train}) > 1 else row.case for row in train]
    held_out = sorted(set(groups))[::3]
    return [
        [r for r, g in zip(train, groups, strict=True) if (g in held_out) == side] for side in (False, True)
    ]


def line(name, flaggers, slides):
    found = [[flagger.reasons_in_pixels(slide) for flagger in flaggers] for slide in slides]
    flagged = " / ".join(str(sum(map(bool, column))) for column in zip(*found, strict=True))
    reasons = Counter(str(reason) for each in found for reason in each[0])
    print(f"  {name:30} {flagged} of {len(slides)}  {dict(reasons.most_common())}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+")
    parser.add_argument("--tuning", action="store_true", help="Use training rows and the tuning spoilings.")
    parser.add_argument("--images", type=int, default=20, help="How many are spoilt in each way.")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for path in options.studies:
        study = load_study(path)
        config = ModelConfig.model_construct(**study.settings.model_dump(include={"task", "mpp", "tissue"}))
        learnt, others = split(study.rows, options.tuning)
        annotated = [row for row in learnt if row.annotations] or learnt
        flaggers = [Flagger(config, usual_ranges(rows, config), config.mpp) for rows in (learnt, annotated)]
        print(f"{path}: flagged after learning from all training rows / from the annotated ones")
        sites = {row.site for row in learnt}
        for name, is_known in (("clean, a training site", True), ("clean, another site", False)):
            if slides := [row.slide for row in others if (row.site in sites) == is_known]:
                line(name, flaggers, slides)
        with tempfile.TemporaryDirectory() as folder:
            for name, spoil in (TUNING if options.tuning else HELD_OUT).items():
                chosen = spread(others, options.images)
                line(name, flaggers, [spoilt(row.slide, spoil, Path(folder)) for row in chosen])


if __name__ == "__main__":
    main()
