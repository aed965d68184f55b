"""Sampling slides and crops of each site, and testing whether experts are matched by site alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.evidence.crops import Crop, crops_of, evenly
from fewslide.methods.baselines import fit_supervised
from fewslide.methods.swarm.matching import Matching
from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.methods.swarm.signatures import signatures
from fewslide.runs.run import Run
from fewslide.tasks.samples import Sample

SLIDES_OF_SITE = 12


def site_samples(run: Run, cohort: Cohort) -> list[Sample]:
    """Return a few slides of each site, spread over cases. The supervised model labels unannotated ones."""
    known = {sample.row: sample for sample in cohort.annotated + cohort.test}
    rows = evenly([*known, *cohort.unannotated], lambda row: row.case)
    chosen = [
        row
        for site in sorted({row.site for row in rows})
        for row in evenly([r for r in rows if r.site == site], lambda row: row in known)[:SLIDES_OF_SITE]
    ]
    if unannotated := [row for row in chosen if row not in known]:
        teacher = fit_supervised(run)
        known |= {sample.row: sample for sample in run.label([(row, teacher) for row in unannotated])}
    return [known[row] for row in chosen]


def site_crops(run: Run, samples: Sequence[Sample], count: int) -> dict[str, list[Crop]]:
    """Return up to `count` crops of each site, spread evenly over its slides."""
    crops: dict[str, list[Crop]] = {}
    for sample in samples:
        crops.setdefault(sample.row.site, []).extend(crops_of(sample, run.settings, count))
    return {site: evenly(own, lambda crop: crop.sample.row)[:count] for site, own in crops.items()}


def nearest_experts(run: Run, samples: Sequence[Sample]) -> dict[str, Any]:
    """Count the unannotated cases whose nearest expert is of their own site, and the number by chance."""
    annotated, tumour = run.annotated + run.validation, run.settings.expert_indices[0]
    experts = signatures(run, run.frozen_encoder, annotated, tumour)
    others = [sample for sample in samples if sample.pseudo and sample.row.case not in experts]
    matching = Matching.of(
        experts, signatures(run, run.frozen_encoder, others, tumour), experts, SwarmSettings.of(run.settings)
    )
    sites = {sample.row.case: sample.row.site for sample in [*annotated, *others]}
    cases: list[dict[str, Any]] = []
    for case, values in matching.similarities.items():
        at_home = [sites[expert] == sites[case] for expert in matching.experts]
        if values and any(at_home):
            nearest = int(np.argmax(values))
            cases.append(
                {"case": case, "site": sites[case], "expert": matching.experts[nearest]}
                | {"same_site": at_home[nearest], "by_chance": round(float(np.mean(at_home)), 5)}
            )
    return {
        "cases": cases,
        "same_site": sum(case["same_site"] for case in cases),
        "by_chance": round(sum(case["by_chance"] for case in cases), 2),
    }
