"""Object detection: a box and a class for each object."""

from typing import TYPE_CHECKING

from fewslide.tasks.base import Task, Words

WORDS = Words(
    score="ap50",
    score_name="AP50",
    mean_name="mAP50",
    overlap_name="F1",
    scores_note="AP50 is over whole slides. Recall and precision are at the model's threshold.",
    confusion_unit="Objects",
    amount="count",
    amounts="counts",
    crops="objects",
    labelled="detected",
    known_area="Fully annotated",
    known_area_legend="A blue line goes round the area that counts as fully annotated: what has no box there "
    "is taught and scored as background, and the rest is not used. "
    "A line in a class's colour goes round an area that is complete for that class only.",
)
if TYPE_CHECKING:  # This has each module checked against its protocol.
    from fewslide.tasks.detection import (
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

    DETECTION = Task(
        "detect",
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
    DETECTION = Task.of_package("detect", WORDS, __name__)
