"""`suggest`: what it chooses, and that its files come back as labels."""

import shutil

import numpy as np
import pytest
import shapely
from helpers import BRIEF, TINY, noise, read_shapes, table_of, write_study
from PIL import Image

import fewslide
from fewslide.annotations.marks import Mark
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.study.marks import MarkStore

LOOKS = {"a": (200, 60, 90), "b": (60, 60, 170), "c": (190, 170, 60)}


def study_of(folder, cases, annotated=()):
    """Each case has a slide with a square of each named kind of tissue."""
    table = ["slide,annotations,case,mpp"]
    Image.new("L", (224, 224)).save(folder / "mask.png")
    for seed, (case, kinds) in enumerate(cases.items()):
        picture = np.hstack([np.full((224, 224, 3), LOOKS[kind], np.uint8) for kind in kinds])
        Image.fromarray(picture + noise(picture.shape[1::-1], seed) // 8).save(folder / f"{case}.png")
        table.append(f"{case}.png,{'mask.png' * (case in annotated)},{case},1")
    return write_study(folder, "\n".join(table), extra="tissue = false")


def suggested(study, n, **options):
    return fewslide.suggest(study, n, study.parent / "out", settings=TINY, **options).results["cases"]


def test_each_kind_of_tissue_gets_a_case_which_stands_for_the_others(tmp_path):
    names = ["a1", "a2", "a3", "b1", "b2", "b3"]
    cases = suggested(study_of(tmp_path, {name: name[0] for name in names}), 2)
    assert sorted(sorted([case["case"], *case["stands_for"]]) for case in cases) == [names[:3], names[3:]]


def test_tissue_that_is_neither_annotated_nor_marked_comes_first(tmp_path):
    names = ["a0", "a1", "a2", "b0", "b1", "b2", "c1"]
    study = study_of(tmp_path, {name: name[0] for name in names}, annotated=["a0"])
    mark = Mark(
        "00000000-0000-4000-8000-000000000000", "Stroma", shapely.LineString([(20, 99), (200, 99)]), 40
    )
    MarkStore.of_study(study).change(load_study(study).rows[3].slide, [mark])
    cases = suggested(study, 7)
    assert cases[0]["case"] == "c1" and {case["case"] for case in cases} == set(names[1:])


def test_a_cases_regions_differ_and_do_not_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr("fewslide.evidence.coverage.SIDE", 300)
    (case,) = suggested(study_of(tmp_path, {"mixed": "aaaabb"}), 1, regions=9)
    boxes = [shapely.box(own["left"], own["top"], own["right"], own["bottom"]) for own in case["regions"]]
    assert {box.centroid.x < 896 for box in boxes[:2]} == {True, False}
    assert shapely.union_all(boxes).area == sum(box.area for box in boxes)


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
    monkeypatch.setattr("fewslide.evidence.coverage.SIDE", 256)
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
