"""Dice and AP, against worked examples and other libraries."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import nms

from fewslide.annotations.labels import Boxes
from fewslide.metrics.bootstrap import resamples
from fewslide.metrics.overlap import overlap_scores
from fewslide.tasks.detection.matching import Matches, resampled_ap, suppress
from fewslide.tasks.segmentation.scores import confusion


def test_dice_ignores_unlabelled_truth_but_counts_unlabelled_predictions():
    truth, predicted = np.uint8([0, 0, 0, 0, 1, 1, 255]), np.uint8([0, 0, 1, 255, 1, 2, 0])
    scores = overlap_scores(confusion(truth, predicted, 3))
    np.testing.assert_allclose(scores["dice"], [4 / 6, 2 / 4, np.nan])
    np.testing.assert_allclose(scores["recall"], [2 / 4, 1 / 2, np.nan])
    np.testing.assert_allclose(scores["precision"], [1, 1 / 2, 0])


def random_image(rng, count):
    """Crowded true boxes, and finds that are shifted, doubled, missing or of the wrong class."""
    corners = rng.uniform(0, 300, (count, 2))
    truth = Boxes(
        np.hstack([corners, corners + rng.uniform(10, 30, (count, 2))]),
        rng.integers(3, size=count),
        np.ones(count),
    )
    found = truth[rng.integers(max(count, 1), size=2 * count)]
    classes = np.where(rng.random(len(found)) < 0.2, rng.integers(3, size=len(found)), found.classes)
    return truth, Boxes(
        found.xyxy + rng.uniform(-4, 4, found.xyxy.shape), classes, rng.random(len(found)).round(2)
    )


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    images = [random_image(rng, count) for count in (0, 5, 60, 450)]

    def records(side):
        rows = [
            (image, *row)
            for image, pair in enumerate(images)
            for row in zip(pair[side].xyxy, pair[side].classes, pair[side].scores, strict=True)
        ]
        return [
            {
                "id": n,
                "image_id": image,
                "category_id": int(c),
                "bbox": [*b[:2], *b[2:] - b[:2]],
                "score": s,
                "area": 1,
                "iscrowd": 0,
            }
            for n, (image, b, c, s) in enumerate(rows, 1)
        ]

    truth = COCO()
    truth.dataset = {
        "images": [{"id": n} for n in range(4)],
        "categories": [{"id": n} for n in range(3)],
        "annotations": records(0),
    }
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(records(1)), "bbox")
    reference.params.maxDets, reference.params.iouThrs = [10_000], np.array([0.5])
    reference.evaluate()
    reference.accumulate()
    ours = Matches.pooled([Matches.between(*pair, 3) for pair in images]).scores_at(0)["ap50"]
    assert 0.1 < ours.min() < 0.9
    np.testing.assert_allclose(ours, reference.eval["precision"][0, :, :, 0, 0].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("field", "iou"), [(2000, 0.5), (300, 0.5), (300, 0.1), (300, 0.8), (5, 0.5)])
def test_suppression_equals_torchvisions(field, iou):
    rng = np.random.default_rng(0)
    centres, halves = rng.uniform(-field, field, (2000, 2)), rng.lognormal(3, 0.5, (2000, 2))
    halves[:3] = 0
    boxes = Boxes(np.hstack([centres - halves, centres + halves]), np.zeros(2000, int), rng.random(2000))
    kept = nms(torch.tensor(boxes.xyxy), torch.tensor(boxes.scores), iou).numpy()
    assert np.array_equal(suppress(boxes, iou).xyxy, boxes.xyxy[kept])


def test_confusion_and_threshold_on_known_boxes():
    places = np.array([[n, 0, n + 10, 10] for n in (0, 20, 40, 60)], float)
    truth = Boxes(places[:3], np.array([0, 0, 1]), np.ones(3))
    found = Boxes(places[[0, 2, 3]], np.array([0, 0, 1]), np.array([0.9, 0.5, 0.4]))
    matches = Matches.between(truth, found, 2)
    assert matches.confusion(0.3).tolist() == [[1, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert matches.best_confidence() == pytest.approx(0.7)


def test_resampled_ap_equals_the_ap_of_the_cases_repeated():
    rng = np.random.default_rng(0)
    images = [random_image(rng, count) for count in (3, 40, 70, 20)]
    cases = [Matches.between(t, Boxes(f.xyxy, f.classes, rng.random(len(f))), 3) for t, f in images]
    counts = resamples(4)[:10]
    for times, found in zip(counts.astype(int), resampled_ap(cases, counts), strict=True):
        repeated = Matches.pooled([case for case, n in zip(cases, times, strict=True) for _ in range(n)])
        np.testing.assert_allclose(found, repeated.scores_at(0)["ap50"])


def test_a_runner_up_class_counts_for_ap_and_for_nothing_else():
    place = np.array([[0, 0, 10, 10.0]])
    truth, found = (
        Boxes(place, np.array([1]), np.ones(1)),
        Boxes(place[[0, 0]], np.array([0, 1]), np.array([0.6, 0.3])),
    )
    assert len(suppress(found, 0.5)) == 2
    matches = Matches.between(truth, found, 2)
    assert matches.scores_at(0.1)["ap50"][1] == 1 and matches.scores_at(0.1)["recall"][1] == 0
    assert matches.confusion(0.1).tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 0]]
