"""The items of a blinded review, and the facts about them that raters must not see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fewslide.evidence.crops import Crop, crops_of, evenly
from fewslide.methods.style.translators import Translators, fit_translators
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.study.table import UNKNOWN
from fewslide.tasks.samples import Sample

MAX_ITEMS = 240
"""The most items in a review: about what a rater scores in a sitting, and a page under 20 MB."""
SLIDES_OF_SITE = 12


@dataclass(frozen=True)
class Item:
    crop: Crop
    facts: dict[str, str]
    """The groups that the tables sort its scores into."""
    translation: tuple[Translators, str] | None = None
    """The translators and the target site. Without them, the crop's labels are what is scored."""


def translation_items(run: Run, count: int) -> list[Item]:
    """Return `count` annotated crops of each class and site, each translated to each other site."""
    translators, scanners = fit_translators(run), dict[str, set[str]]()
    for row in run.study.rows:
        if row.split == "train":
            scanners.setdefault(row.site, set()).add(row.scanner)
    items = []
    for crop in _chosen(run.annotated + run.validation, run.settings, count, zoom_out=1.5):
        row = crop.sample.row
        for target in translators.targets(row.site):
            facts = {"class": run.settings.classes[crop.class_index], "sites": f"{row.site} → {target}"}
            if {row.scanner, *scanners[target]} != {UNKNOWN}:
                facts["scanners"] = f"{row.scanner} → {' or '.join(sorted(scanners[target]))}"
            items.append(Item(crop, facts, (translators, target)))
    return items


def pseudo_label_items(labels: Mapping[str, Sequence[Sample]], settings: Settings, count: int) -> list[Item]:
    """Return `count` crops of each class and site, from each method's pseudo-labels."""
    return [
        Item(
            crop,
            {"class": settings.classes[crop.class_index], "method": method, "site": crop.sample.row.site}
            | ({} if crop.sample.row.scanner == UNKNOWN else {"scanner": crop.sample.row.scanner}),
        )
        for method, samples in labels.items()
        for crop in _chosen(samples, settings, count, zoom_out=2)
    ]


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    """Return at most MAX_ITEMS items, spread evenly over the groups, in random order."""
    rng = np.random.default_rng(seed)
    mixed = [items[index] for index in rng.permutation(len(items))]
    kept = evenly(mixed, lambda item: tuple(item.facts.values()))[:MAX_ITEMS]
    return [kept[index] for index in rng.permutation(len(kept))]


def _chosen(samples: Sequence[Sample], settings: Settings, count: int, zoom_out: float) -> list[Crop]:
    groups: dict[tuple[str, int], list[Crop]] = {}
    for site in sorted({sample.row.site for sample in samples}):
        own = evenly(
            (sample for sample in samples if sample.row.site == site), lambda sample: sample.row.case
        )
        for sample in own[:SLIDES_OF_SITE]:
            for crop in crops_of(sample, settings, count, zoom_out):
                groups.setdefault((site, crop.class_index), []).append(crop)
    return [crop for own in groups.values() for crop in evenly(own, lambda crop: crop.sample.row)[:count]]
