"""`shift`, with small random networks in place of Inception and ResNet-50."""

import numpy as np
import pytest
from helpers import BRIEF, TINY, short_curves

import fewslide
from fewslide import InputError
from fewslide.evidence import distances
from fewslide.evidence.distances import distance_rows
from fewslide.models.encoders import Encoder


@pytest.fixture(autouse=True)
def small(monkeypatch):
    find = Encoder.find
    monkeypatch.setattr(Encoder, "find", lambda name, *rest: find("test_resnet", *rest))
    monkeypatch.setattr(distances, "DRAWS", 20)


@short_curves()
def test_sites_are_compared_before_and_after_translation(
    detector_run, kidney_study, renamed, tmp_path, visit
):
    study = renamed(kidney_study, {"Harbour": "<b>$\\frac{$"})
    settings = TINY | {"training.steps": 3, "pseudo.threshold": 0.01}
    findings = fewslide.shift(study, tmp_path / "out", crops=10, settings=settings)
    results = findings.results
    sites = {site["site"]: site for site in results["sites"]}
    assert sites["<b>$\\frac{$"]["by_model"] > 0
    after = {row["to"] for row in results["fid"] if row["translated"]}
    assert after and results["source"] not in after
    assert {point["site"] for point in results["tsne"] if point["translated"]} == after
    assert {path.name for path in tmp_path.glob("out/shift/*")} == {
        f"{name}.{kind}" for name in ("fid", "translation", "tsne") for kind in ("svg", "csv")
    }
    text = visit(findings.report).inner_text("body")
    assert "<b>$\\frac{$" in text and "random weights" in text and "Small samples inflate" in text


@short_curves()
def test_it_counts_the_experts_from_a_cases_own_site(tumour_study, tmp_path, visit):
    settings = TINY | {"training.steps": 30, "swarm.tile": 32, "swarm.tumour_share": 0.3}
    findings = fewslide.shift(tumour_study, tmp_path, crops=8, settings=settings)
    experts = findings.results["nearest_experts"]
    assert experts["cases"] and all(0 < case["by_chance"] <= 1 for case in experts["cases"])
    assert f"{experts['same_site']} are nearest to one from their own site" in visit(
        findings.report
    ).inner_text("body")


def test_a_shifted_site_is_far_and_a_perfect_translation_is_as_near_as_two_halves():
    rng = np.random.default_rng(0)
    real = {"A": rng.normal(size=(200, 8)), "B": rng.normal(1, 1, (200, 8))}
    rows = distance_rows(real, {"B": real["A"] + 1}, "A")
    fid = {(row["from"], row["to"], row["translated"]): row["fid"] for row in rows}
    assert fid["A", "B", False] - fid["B", "B", False] == pytest.approx(8, abs=1.5)
    assert fid["A", "B", True] == pytest.approx(fid["B", "B", False], abs=0.3)


def test_one_site_or_an_unannotated_source_is_refused(tumour_study, renamed, tmp_path):
    with pytest.raises(InputError, match="No annotated case that trains is from 'Nort'"):
        fewslide.shift(tumour_study, tmp_path / "a", source="Nort", settings=BRIEF)
    with pytest.raises(InputError, match="all from one site"):
        fewslide.shift(
            renamed(tumour_study, {"South": "North", "West": "North"}), tmp_path / "b", settings=BRIEF
        )
