"""`fewslide review`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError, located
from fewslide.evidence.arms import make_arms
from fewslide.evidence.blinding import Item, pseudo_label_items, shuffled, translation_items
from fewslide.files import OutputFolder, digest
from fewslide.loading.checks import study_for
from fewslide.loading.settings import settings_from
from fewslide.methods import METHODS
from fewslide.methods.applying import apply_method, start_run
from fewslide.methods.style.settings import StyleSettings
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.report.review import MEANINGS, review_page
from fewslide.stages.cache import Stages
from fewslide.study.config import all_overrides, overridden
from fewslide.study.study import Study

NAME = "review"


def review(
    study: str | Path,
    out: str | Path,
    *,
    of: str = "translations",
    methods: str | Sequence[str] | None = None,
    count: int = 5,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Findings:
    """Write review.html, which raters get, and review.json, the key that unblinds it.

    It shows `count` crops of each class and site: their translations, or the pseudo-labels of `methods`.
    Where `out` is a training run, its settings and stages are used.
    """
    if of not in MEANINGS:
        raise InputError(f"There is no review of {of!r}. Choose {' or '.join(MEANINGS)}.")
    if methods and of == "translations":
        raise InputError("Methods are for a review of pseudo-labels. Add --of pseudo-labels.")
    if count < 1:
        raise InputError("The count must be 1 or more.")
    loaded, cohort = study_for(Path(out), Path(study), all_overrides(settings, preset=preset))
    with OutputFolder(Path(out)) as folder:
        reserve(folder, NAME)
        run = start_run(loaded, cohort, Stages(folder.path / "stages"))
        if of == "translations":
            items = translation_items(run, count)
        elif folder.memory.get("continued_from"):
            raise InputError(
                f"The pseudo-labels of {out} cannot be reviewed, as it was trained with --from. "
                "Choose another folder to review those of a new model."
            )
        else:
            items = _pseudo_label_items(loaded, cohort, run.stages, methods or loaded.settings.method, count)
        if not items:
            raise InputError(f"There are no {of} to review: the slides gave no crop.")
        items = shuffled(items, loaded.settings.seed)
        name = digest(
            [[item.crop.key, item.facts, item.translation and item.translation[0].key] for item in items]
        )
        if folder.memory.get("review_name", name) != name:
            raise InputError(
                f"{out} holds another review, whose key raters' files need. Choose another folder."
            )
        folder.remember("review_name", value=name)
        key = {"format": 1, "review": name, "of": of, "classes": loaded.settings.classes}
        key["items"] = list(map(_unblinded, items))
        page = review_page(name, of, items, run.config, StyleSettings.of(loaded.settings).tile)
        findings = publish(folder, NAME, key, page)
    cohort.raise_damage(str(findings))
    return findings


def _pseudo_label_items(
    study: Study, cohort: Cohort, stages: Stages, methods: str | Sequence[str], count: int
) -> list[Item]:
    studies, labels = {}, {}
    for arm in make_arms(methods, {}):
        with located(arm.name):
            studies[arm.name] = replace(
                study, settings=settings_from(overridden(study.settings.model_dump(), arm.overrides))
            )
            if not METHODS[studies[arm.name].settings.method].makes_pseudo_labels:
                raise InputError("it makes no pseudo-labels. Name a method that does with --methods.")
    for name, own in studies.items():
        labels[name] = apply_method(start_run(own, cohort, stages)).pseudo_labels
    return pseudo_label_items(labels, study.settings, count)


def _unblinded(item: Item) -> dict[str, Any]:
    crop = item.crop
    left, top, right, bottom = crop.window.level0(crop.view.scale)
    place = {"slide": crop.sample.row.name, "x": round((left + right) / 2), "y": round((top + bottom) / 2)}
    return place | {"groups": item.facts}
