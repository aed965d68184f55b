import numpy as np
import pytest
import torch
from helpers import config

from fewslide.annotations.labels import Boxes
from fewslide.study.validation import choose_validation
from fewslide.tasks.detection.calibration import calibrated, caveats
from fewslide.tasks.detection.matching import Matches
from fewslide.tasks.detection.objects import Objects, box_rows
from fewslide.tasks.detection.stitching import boxes_from


def slide(common, rare, seed):
    """The truth, and the objects of a detector that ranks the rare class well but rarely puts it first."""
    rng, classes = np.random.default_rng(seed), np.repeat([0, 1], [common, rare])
    xyxy = np.arange(len(classes))[:, None] * 20.0 + [0, 0, 10, 10]
    chance = torch.tensor(rng.normal(np.where(classes, -0.7, -3.5), 0.6)).sigmoid()
    objectness, radii = torch.tensor(rng.uniform(0.8, 1, len(classes))), torch.zeros(len(classes), 0)
    found = Objects(torch.tensor(xyxy), objectness, torch.stack([1 - chance, chance], 1), radii)
    return Boxes(xyxy, classes, np.ones(len(classes))), found


def calibrated_with(rare):
    truth, found = slide(600, rare, seed=0)
    matches = Matches.between(truth, boxes_from(box_rows(found, 0.001), 0.5), 2)
    return calibrated(config("detect"), lambda: [matches], np.array([900, 100]))


def test_a_class_that_the_detector_underrates_is_counted_rightly_on_other_slides():
    model, found = calibrated_with(80), slide(600, 80, seed=1)[1]
    before, after = (box_rows(found, model.confidence, shifts)[:, 5] for shifts in ((), model.class_shifts))
    assert (before == 1).sum() < 20
    assert torch.bincount(after.long()).tolist() == pytest.approx([600, 80], rel=0.12)


def test_a_class_moves_less_the_fewer_objects_it_has_and_the_report_says_so():
    none, two, many = (calibrated_with(rare) for rare in (0, 2, 80))
    assert 0 == none.class_shifts[1] < two.class_shifts[1] < many.class_shifts[1] / 2
    assert not caveats(many, [900, 100])
    assert "counts of B may be too high or too low" in caveats(two, [900, 100])[0]
    assert "only 12 examples" in caveats(many, [900, 12])[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_validation_case_has_enough_of_each_class_if_any_has(seed):
    counts = {case: np.array(own) for case, own in enumerate([[2, 0], [40, 0], [60, 1], [50, 12], [50, 14]])}
    assert choose_validation(counts, 0.2, seed, enough=10) == [3]
