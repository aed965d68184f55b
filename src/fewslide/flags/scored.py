"""The flags of the test slides, beside their scores."""

from collections.abc import Sequence
from typing import Any

from fewslide.flags.reasons import Flagger
from fewslide.inference.scoring import ScoredSlide, main_scores, rounded
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.progress import track
from fewslide.tasks import TASKS


def flagged_slides(flagger: Flagger, scored_slides: Sequence[ScoredSlide]) -> list[dict[str, Any]]:
    """Return each slide that has a flag, as metrics.json holds it."""
    task, flagged = TASKS[flagger.config.task], []
    for item in track(scored_slides, "Looking for doubtful slides", quiet=True):
        row = item.sample.row
        if reasons := flagger.flags(row.slide, item.predicted).reasons:
            score = rounded(mean_of_defined(main_scores([item], task)))
            flagged.append(
                {"slide": row.name, "case": row.case, "flags": list(map(str, reasons)), "mean": score}
            )
    return flagged
