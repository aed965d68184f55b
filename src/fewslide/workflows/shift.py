"""`fewslide shift`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError, did_you_mean
from fewslide.evidence.distances import INCEPTION, RESNET, SiteCrops, distance_rows, map_rows, vectors
from fewslide.evidence.sites import nearest_experts, site_crops, site_samples
from fewslide.files import OutputFolder
from fewslide.loading.checks import study_for
from fewslide.methods import METHODS
from fewslide.methods.applying import start_run
from fewslide.methods.style.settings import StyleSettings
from fewslide.methods.style.translators import fit_translators
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.report.shift import shift_page
from fewslide.runs.run import Run
from fewslide.stages.cache import Stages
from fewslide.study.config import all_overrides

MIN_CROPS = 8
WINDOWS = 4
"""How many windows are labelled on each unannotated slide: enough for its share of the crops."""


def shift(
    study: str | Path,
    out: str | Path,
    *,
    source: str | None = None,
    crops: int = 200,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Findings:
    """Measure how the sites differ, before and after style transfer, and write shift.html and shift.json.

    `source` is the annotated site that is translated: by default that with the most annotated slides.
    `crops` are drawn from each site. Where `out` is a training run, its settings and stages are used.
    """
    if crops < MIN_CROPS:
        raise InputError(f"{crops} crops of a site are too few. Give {MIN_CROPS} or more.")
    overrides = {"pseudo.max_windows": WINDOWS} | all_overrides(settings, preset=preset)
    loaded, cohort = study_for(Path(out), Path(study), overrides)
    if len({row.site for row in loaded.rows}) < 2:
        raise InputError(f"The slides of {study} are all from one site. Fill in the site column.")
    with OutputFolder(Path(out)) as folder:
        reserve(folder, "shift")
        run = start_run(loaded, cohort, Stages(folder.path / "stages"))
        annotated = Counter(sample.row.site for sample in run.annotated)
        if source is not None and source not in annotated:
            raise InputError(
                f"No annotated case that trains is from {source!r}.{did_you_mean(source, annotated)} "
                f"Choose from: {'; '.join(annotated)}."
            )
        results, groups = _measure(run, cohort, source or annotated.most_common(1)[0][0], crops)
        findings = publish(
            folder,
            "shift",
            results,
            shift_page(results, groups, run.config, StyleSettings.of(run.settings).tile),
        )
    cohort.raise_damage(str(findings))
    return findings


def _measure(run: Run, cohort: Cohort, source: str, count: int) -> tuple[dict[str, Any], list[SiteCrops]]:
    samples, notes = site_samples(run, cohort), list(run.study.notes)
    crops = site_crops(run, samples, count)
    real = [SiteCrops(site, own) for site, own in crops.items() if len(own) >= MIN_CROPS]
    notes += [
        f"{site} gave too few crops, and is left out." for site, own in crops.items() if len(own) < MIN_CROPS
    ]
    if len(real) < 2 or len(crops[source]) < MIN_CROPS:
        raise InputError(f"{source} and another site must each give {MIN_CROPS} crops or more, but do not.")
    translated = []
    if {row.site for row in [*run.unannotated, *(sample.row for sample in run.annotated)]} - {source}:
        translators = fit_translators(run)
        targets = translators.targets(source)
        translated = [
            SiteCrops(group.site, crops[source], translators) for group in real if group.site in targets
        ]
    before, after = (
        dict(zip((group.site for group in groups), vectors(run, INCEPTION, groups), strict=True))
        for groups in (real, translated)
    )
    pretrained = run.settings.network.pretrained
    results = {
        "format": 1,
        "source": source,
        "weights": {"fid": f"timm/{INCEPTION}", "tsne": f"timm/{RESNET}"} if pretrained else None,
        "sites": [
            {"site": group.site, "cases": len({crop.sample.row.case for crop in group.crops})}
            | {"crops": len(group.crops), "by_model": sum(crop.sample.pseudo for crop in group.crops)}
            for group in real
        ],
        "fid": distance_rows(before, after, source),
        "tsne": map_rows(run, real + translated),
        "nearest_experts": nearest_experts(run, samples) if run.task.name in METHODS["swarm"].tasks else None,
        "notes": [*cohort.left_out, *notes],
    }
    return results, real + translated
