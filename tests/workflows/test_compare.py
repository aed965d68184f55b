"""`compare`, from its arms to its page."""

import csv
import json

import pytest
from helpers import BRIEF, as_options, short_curves, without_plots
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.cohort.cohort import Cohort
from fewslide.evidence import trials
from fewslide.evidence.arms import Arm, baseline_of, make_arms
from fewslide.evidence.draws import draw_cohorts
from fewslide.evidence.pseudo_labels import pseudo_confusion, pseudo_scores
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.stages.cache import Stages
from fewslide.study.assignments import variation

METHODS = "supervised,swarm,random-expert,pooled"


def cases(samples):
    return {getattr(item, "row", item).case for item in samples}


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def cohort(tumour_study):
    return Cohort.read(load_study(tumour_study))


@pytest.fixture(scope="module")
@short_curves()
def compared(tumour_study, tmp_path_factory):
    finds_tumour = {"training.steps": 30, "swarm.step_share": 0.25, "swarm.tumour_share": 0.1}
    options = {
        "methods": METHODS,
        "equal_time": False,
        "vary": {"annotated": [3]},
        "settings": BRIEF | finds_tumour,
    }
    return fewslide.compare(tumour_study, tmp_path_factory.mktemp("compared"), **options), options


def test_every_arm_has_scores_tests_and_figures(compared, visit):
    findings = compared[0]
    results, folder = findings.results, findings.report.parent
    assert results == json.loads((folder / "compare.json").read_text())
    overall = [row for row in results["scores"] if row["group"] == "all cases" and row["class"] is None]
    assert [row["arm"].split(",")[0] for row in overall] == METHODS.split(",")
    assert all(len(row["values"]) == 3 for row in overall)
    assert all(0 < row["dunnett_p"] <= 1 and row["gain_interval"] for row in overall[1:])
    assert {row["arm"].split(",")[0] for row in results["pseudo_labels"]} == {"swarm", "random-expert"}
    figures = {path.stem for path in folder.glob("compare/*.svg")}
    assert figures == {"scores", "radar", "best-strategy", "improvement", "similarity"}
    assert all(table(folder / f"compare/{name}.csv") for name in figures)
    page = visit(findings.report)
    assert page.inner_text(".answer") == findings.headline and "pooled" not in findings.headline
    assert page.locator("img").count() == 5


@without_plots()
def test_an_arm_scores_as_its_model_does_alone(compared, tumour_study, tmp_path):
    results = compared[0].results
    model = compared[0].report.parent / results["arms"][0]["models"][1]
    alone = fewslide.evaluate(model, tumour_study, tmp_path, device="cpu").metrics["test"]["mean"]
    assert results["scores"][0]["values"][1] == pytest.approx(alone, abs=2e-5)


def test_a_second_comparison_trains_and_scores_nothing(compared, tumour_study, monkeypatch):
    first, options = compared
    monkeypatch.delattr(trials, "start_run")
    assert fewslide.compare(tumour_study, first.report.parent, **options).results == first.results


def test_arms_share_their_stages(compared):
    stages = [path.name.split("-")[0] for path in compared[0].report.parent.glob("stages/*")]
    assert stages.count("plan") == 2 * 3 and stages.count("trial") == 4 * 3


def test_cross_validation_tests_each_case_once_and_never_trains_on_it(cohort):
    folds = draw_cohorts(cohort, [], Arm("auto", {}), 4, seed=1)
    assert sorted(case for fold in folds for case in cases(fold.test)) == sorted(cases(cohort.annotated))
    assert not any(cases(fold.test) & cases(fold.annotated + fold.unannotated) for fold in folds)


def test_draws_are_nested_and_the_rest_become_unannotated(cohort):
    def drawn(seed=0, method="auto", **condition):
        return draw_cohorts(cohort, [], Arm(method, condition), None, seed)[0]

    assert cases(drawn(annotated=2).annotated) < cases(drawn(annotated=4).annotated)
    assert len({frozenset(cases(drawn(seed, annotated=2).annotated)) for seed in range(4)}) > 1
    assert len(drawn(annotated=2).unannotated) == 7 and len(drawn(unannotated=1).unannotated) == 1
    assert {sample.row.site for sample in drawn(source_site="North").annotated} == {"North"}
    assert cases(drawn(method="pooled", annotated=2).annotated) == cases(cohort.annotated)


def test_without_test_rows_it_cross_validates_and_names_stay_text(kidney_study, renamed, tmp_path, visit):
    hostile = "=1+<img src=x onerror=alert(1)>$\\\\frac{$"
    study = renamed(kidney_study, {"Crescent": hostile, "Harbour": "@<b>東"})
    lines = study.with_name("slides.csv").read_text().splitlines()
    study.with_name("slides.csv").write_text("\n".join(line for line in lines if ",test" not in line))
    command = ["compare", str(study), "--methods", "supervised,supervised:training.steps=2", "--repeats", "1"]
    result = CliRunner().invoke(app, [*command, "--out", str(tmp_path / "out"), *as_options(BRIEF)])
    assert result.exit_code == 0 and "too few repeats for a p-value" in result.output
    results = json.loads((tmp_path / "out/compare.json").read_text())
    assert results["folds"] == results["scores"][0]["cases"] == 5
    assert all(
        row[test] is None for row in results["scores"] for test in ("paired_t_p", "dunnett_p", "welch_p")
    )
    assert "'=1+<img" in {row["class"][:8] for row in table(tmp_path / "out/compare/cases.csv")}
    assert "=1+<img src=x" in visit(tmp_path / "out/compare.html").text_content("body")


@without_plots()
def test_held_back_labels_score_pseudo_labels_and_teach_the_pooled_model(tumour_study, renamed, tmp_path):
    study = renamed(tumour_study, {})
    names = sorted(path.stem for path in study.parent.glob("slides/unannotated-*.tif"))
    rows = "".join(f"slides/{name}.tif,annotations/{name}.geojson,{name}\n" for name in names)
    study.with_name("all.csv").write_text("slide,annotations,case\n" + rows)
    study.with_name("all.toml").write_text(study.read_text().replace("slides.csv", "all.csv"))
    options = {
        "methods": "auto,pooled",
        "repeats": 1,
        "labels": study.with_name("all.toml"),
        "settings": BRIEF,
    }
    results = fewslide.compare(study, tmp_path / "out", **options).results
    assert [row["arm"] for row in results["pseudo_labels"]] == ["auto"] * len(results["classes"])
    config = json.loads((tmp_path / "out" / results["arms"][1]["models"][0] / "model.json").read_text())
    assert len(config["provenance"]["slide_keys"]) == 9


@pytest.mark.parametrize("study", ["tumour_study", "kidney_study"])
def test_pseudo_labels_that_equal_the_truth_score_one(request, study, tmp_path):
    study = load_study(request.getfixturevalue(study), BRIEF)
    run = start_run(study, Cohort.read(study), Stages(tmp_path))
    first, second = run.annotated[:2]
    assert pseudo_scores([pseudo_confusion(first, first, run.config)])["dice"][0] == 1
    assert pseudo_scores([pseudo_confusion(second, first, run.config)])["dice"][0] < 0.8


def test_each_arm_has_the_nearest_baseline():
    arms = make_arms("supervised,auto", dict([variation("annotated=5,10")]))
    assert [baseline_of(arm, arms) for arm in arms] == [None, arms[0], arms[0], arms[2]]
    assert variation("swarm.distance=l1, l2") == ("swarm.distance", ["l1", "l2"])
    assert variation("source_site=2024-05-01,7")[1] == ["2024-05-01", 7]
    assert variation('adapt_sites=["A, B"],["C"]')[1] == [["A, B"], ["C"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "supervised,swam"}, "no method 'swam'"),
        ({"methods": "auto,auto"}, "given twice"),
        ({"methods": "supervised,pooled"}, "pooled needs labels"),
        ({"vary": {"swarm.kk": [3]}}, "Did you mean 'swarm.k'"),
        ({"vary": {"annotated": [2, 7]}}, "from 1 to 6"),
        ({"vary": {"source_site": ["Nort"]}}, "Did you mean 'North'"),
        ({"vary": {"adapt_sites": ["Nowhere"]}}, "no train row is from"),
        ({"vary": {"seed": [1, 2]}}, "seed cannot differ"),
        ({"methods": "swarm", "vary": {"encoder": ["dinov2-s", "dino-s"]}}, "no encoder 'dino-s'"),
        ({"folds": 9}, "cannot make 9 folds"),
        ({"classes": ["Bone"]}, "not one of the classes"),
    ],
)
def test_a_slip_is_refused_before_any_training(tumour_study, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        fewslide.compare(tumour_study, tmp_path / "out", settings=BRIEF, **options)
    assert not (tmp_path / "out").exists()
