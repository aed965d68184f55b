"""review.html, on which raters score, and merged-reviews.html, which unblinds their scores."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from fewslide.evidence.blinding import Item
from fewslide.metrics.statistics import MIN_VALUES
from fewslide.models.bundle import ModelConfig
from fewslide.report.html import Page, counted, filled
from fewslide.report.pictures import painted

LARGEST = 256
MEANINGS = {
    "translations": ("No artefact", "Minor artefacts, acceptable", "Artefacts that impair diagnosis"),
    "pseudo-labels": ("Right", "Minor errors, acceptable", "Wrong, or misleading"),
}


def review_page(review: str, kind: str, items: Sequence[Item], config: ModelConfig, tile: int) -> Page:
    """Return the blinded page. Not even its source tells an item's site, scanner, slide or method."""
    script = filled("review.js")
    return Page.of(
        "review.html",
        f"Score {len(items)} {kind} from the keyboard, then save your scores as a file.",
        {},
        {},
        review=review,
        kind=kind,
        meanings=MEANINGS[kind],
        pairs=[_pair(item, config, tile) for item in items],
        config=config,
        notes=(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _pair(item: Item, config: ModelConfig, tile: int) -> list[np.ndarray]:
    crop, picture = item.crop, item.crop.pixels()
    if item.translation:
        other = crop.translated(*item.translation, tile)
    else:
        other = painted(picture, crop.view.scale, crop.window, crop.labels, config)
    side = min(len(picture), LARGEST)
    return [cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for image in (picture, other)]


def merged_page(results: Mapping[str, Any]) -> Page:
    overall, meanings = results["overall"], MEANINGS[results["of"]]
    parts = [
        f"{overall[f'mean_{score}']:.1f}% {score} ({text.lower()})" for score, text in enumerate(meanings)
    ]
    headline = (
        f"{counted(overall['raters'], 'rater')} scored {overall['items']} {results['of']}: "
        f"{parts[0]}, {parts[1]} and {parts[2]}."
    )
    tables = {f"by-{key}": rows for key, rows in results["tables"].items()} | {"scores": results["scores"]}
    return Page.of(
        "merged-reviews.html",
        headline,
        {},
        tables,
        results=results,
        notes=results["notes"],
        min_values=MIN_VALUES,
    )
