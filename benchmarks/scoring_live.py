"""The Dice of the live model on a study's test rows."""

import numpy as np

from fewslide.slides.rasters import UNLABELLED

STEP = 4
"""Every fourth working pixel of every fourth line is scored."""


def dice(model, study, truth):
    """Return the mean Dice of the classes over all test pixels. Of two classes, only the second counts."""
    count = len(study.settings.classes)
    confusion = np.zeros((count, count))
    for row in (row for row in truth if row.split == "test"):
        view = row.slide.at(study.settings.mpp * STEP)
        bounds = view.whole.level0(view.scale)
        classes = model.predict(row, bounds, view.size)[0]
        if (classes == UNLABELLED).any():
            model.look_at(row, bounds)
            model.wait()
            classes = model.predict(row, bounds, view.size)[0]
        true = truth[row].area.read(view.scale, view.whole)
        pairs = (true.astype(int) * 256 + classes)[true != UNLABELLED]
        counts = np.bincount(pairs, minlength=256 * count).reshape(count, 256)
        confusion += counts[:, :count]
        confusion[:, 0] += counts[:, UNLABELLED]  # With one class marked, nothing is predicted.
    scores = 2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1))
    return scores[1] if count == 2 else scores.mean()
