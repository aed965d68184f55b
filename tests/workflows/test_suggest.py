"""`suggest`: what it chooses, and that its files come back as labels."""

import shutil
from types import SimpleNamespace

import pytest
import shapely
import torch
from helpers import BRIEF, TINY, read_shapes, table_of

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.evidence.coverage import Region, choose
from fewslide.loading.study import load_study


def regions(kinds):
    """Cases whose regions each show one kind of tissue."""
    noise = torch.Generator().manual_seed(0)
    looks = torch.randn(8, 32, generator=noise)
    return [
        Region(SimpleNamespace(case=case), kind, looks[kind] + 0.2 * torch.randn(4, 32, generator=noise))
        for case, own in kinds.items()
        for kind in own
    ]


def test_each_common_kind_gets_a_case_before_an_oddity_does():
    cohort = regions(
        {"odd": [7], "b1": [1], "b2": [1], "b3": [1], "a1": [0], "a2": [0], "a3": [0], "a4": [0]}
    )
    first, second = choose(cohort, [], 2, 1)
    assert (first.case[0], second.case[0]) == ("a", "b")
    assert {"a1", "a2", "a3", "a4"} <= {first.case, *first.stands_for}


def test_with_experts_the_case_that_none_resembles_comes_first():
    *cohort, a, b = regions({"a1": [0], "a2": [0], "b1": [1], "b2": [1], "odd": [7], "A": [0], "B": [1]})
    first, second = choose(cohort, [a, b], 2, 1)
    assert first.case == "odd" and first.nearest_annotated[1] < second.nearest_annotated[1]
    assert second.nearest_annotated[0] == second.case[0].upper()


def test_a_cases_regions_differ_from_each_other():
    (choice,) = choose(regions({"mixed": [0, 0, 0, 1], "a": [0], "a2": [0], "b": [1], "b2": [1]}), [], 1, 2)
    assert choice.case == "mixed" and {region.window for region in choice.regions} == {0, 1}


def test_it_needs_no_annotation_and_never_suggests_a_test_case(tumour_study, renamed, tmp_path, visit):
    study = renamed(tumour_study, {})
    with table_of(study.parent) as rows:
        for row in rows:
            row["annotations"], row["case"] = "", f"<b>{row['case']}"
    found = fewslide.suggest(study, 99, tmp_path / "out", settings=BRIEF)
    cases = found.results["cases"]
    assert {case["case"] for case in cases} == {row["case"] for row in rows if row["split"] == "train"}
    for case in cases:
        shapes = read_shapes(tmp_path / "out" / case["regions"][0]["file"])
        assert {properties["classification"]["name"] for _, properties in shapes} == {"Region*"}
        assert (tmp_path / "out" / case["sheet"]).is_file()
    page = visit(found.report)
    assert page.locator("img").count() == len(cases) and cases[0]["case"] in page.inner_text(".answer")
    assert (
        fewslide.suggest(study, 2, tmp_path / "out", settings=BRIEF).results["cases"][1]["regions"]
        == cases[1]["regions"]
    )


@pytest.mark.parametrize("task", ["segment", "detect"])
def test_prefilled_regions_become_labels_once_they_are_called_corrected(request, task, tmp_path, monkeypatch):
    names = {"segment": ("tumour_study", "swarm_run"), "detect": ("kidney_study", "detector_run")}[task]
    study, run = map(request.getfixturevalue, names)
    monkeypatch.setattr("fewslide.evidence.survey.SIDE", 256)
    folder = shutil.copytree(study.parent, tmp_path / "cohort")
    before = Cohort.read(load_study(folder))
    (case,) = fewslide.suggest(folder, 1, folder / "next", model=run.model, regions=2, settings=TINY).results[
        "cases"
    ]
    assert case["case"] not in {sample.row.case for sample in before.annotated + before.test}
    region = case["regions"][0]
    shapes = read_shapes(folder / "next" / region["file"])
    frames = shapely.union_all([shape for shape, own in shapes if own["classification"]["name"] == "Region*"])
    outlines = [shape for shape, own in shapes if "fewslide prediction" in own["measurements"]]
    assert outlines and all(frames.envelope.buffer(2).contains(shape.centroid) for shape in outlines)
    assert {own["objectType"] for _, own in shapes} == {"annotation"}

    def listed(corrected):
        with table_of(folder) as rows:
            own = next(row for row in rows if row["slide"] == region["slide"])
            own |= {"annotations": f"next/{region['file']}", "corrected": corrected}
        return Cohort.read(load_study(folder))

    with pytest.raises(fewslide.InputError, match="own predictions"):
        listed("")
    assert len(listed("yes").annotated) == len(before.annotated) + 1
