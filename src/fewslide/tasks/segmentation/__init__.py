"""Tissue segmentation: a class for each pixel."""

from typing import TYPE_CHECKING

from fewslide.tasks.base import Task, Words

WORDS = Words(
    score="dice",
    score_name="Dice",
    mean_name="mean Dice",
    overlap_name="Dice",
    scores_note="Labelled pixels are pooled over all slides. Tissue taken for glass counts as missed.",
    confusion_unit="Pixels",
    amount="mm2",
    amounts="areas",
    crops="tissue tiles",
    labelled="labelled",
    known_area="Labelled",
    known_area_legend="What has no tint is unlabelled.",
)
if TYPE_CHECKING:  # This has each module checked against its protocol.
    from fewslide.tasks.segmentation import (
        calibration,
        confidence,
        continuing,
        explanations,
        graphs,
        labels,
        networks,
        outputs,
        pictures,
        results,
        scores,
        settings,
        stitching,
        training,
    )

    SEGMENTATION = Task(
        "segment",
        WORDS,
        settings,
        labels,
        networks,
        graphs,
        training,
        continuing,
        stitching,
        calibration,
        confidence,
        scores,
        outputs,
        results,
        pictures,
        explanations,
    )
else:
    SEGMENTATION = Task.of_package("segment", WORDS, __name__)
