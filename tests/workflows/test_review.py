"""`review`, its page in Chromium, and `merge-reviews`."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from helpers import BRIEF
from scipy import stats
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app


@pytest.fixture(scope="module")
def review(kidney_study, tmp_path_factory):
    return fewslide.review(kidney_study, tmp_path_factory.mktemp("review"), count=2, settings=BRIEF)


def saved(folder, review, rater, scores):
    path = folder / f"{len(list(folder.iterdir()))}.json"
    path.write_text(json.dumps({"review": review.results["review"], "rater": rater, "scores": scores}))
    return path


def test_the_page_is_blind_and_shuffled(review):
    items, page = review.results["items"], re.sub('base64,[^"]+', "", review.report.read_text())
    secrets = {part for item in items for fact in item["groups"].values() for part in fact.split(" → ")}
    assert not [secret for secret in secrets | {item["slide"] for item in items} if secret in page]
    classes = [item["groups"]["class"] for item in items]
    assert len(set(classes)) == 4 and sum(a != b for a, b in pairwise(classes)) > 6


def test_scores_come_from_the_keyboard_survive_a_reload_and_merge(review, visit, tmp_path):
    page, count = visit(review.report), len(review.results["items"])
    page.keyboard.type("Rater 2")
    for key in ("Enter", "0", "1", "ArrowLeft", "2", "7"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#status") == f"Item 3 of {count}. 2 scored."
    assert page.locator(".item:visible").count() == 1
    visit(review.report).keyboard.press("1")  # In a second tab.
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "mine.json")
    assert json.loads((tmp_path / "mine.json").read_text())["scores"] == {"1": 0, "2": 2, "3": 1}
    page.fill("#rater", "Another")
    assert page.inner_text("#status").endswith(" 0 scored.")
    result = CliRunner().invoke(
        app, ["merge-reviews", str(review.report.parent), str(tmp_path / "mine.json")]
    )
    assert result.exit_code == 0 and "1 rater scored 3 translations: 33.3% 0" in result.output


def test_the_tables_equal_a_count_by_hand(review, visit, tmp_path):
    items, raters = review.results["items"], ["=A", "<i>B", "C"]
    scores = np.random.default_rng(0).integers(3, size=(3, len(items)))
    files = [
        saved(tmp_path, review, r, dict(enumerate(own.tolist(), 1)))
        for r, own in zip(raters, scores, strict=True)
    ]
    merged = fewslide.merge_reviews(review.report.parent, [*files, files[0]])
    for kind in ("class", "scanners"):
        rows = merged.results["tables"][kind]
        zeros = {
            row["group"]: 100
            * (scores[:, [i["groups"][kind] == row["group"] for i in items]] == 0).mean(axis=1)
            for row in rows
        }
        assert [row["mean_0"] for row in rows] == pytest.approx([own.mean() for own in zeros.values()])
        assert [row["sd_0"] for row in rows] == pytest.approx(
            [own.std(ddof=1) for own in zeros.values()], abs=1e-4
        )
        control = zeros.pop(rows[0]["reference"])
        expected = stats.dunnett(*zeros.values(), control=control).pvalue
        assert [row["p_0"] for row in rows if row["group"] in zeros] == pytest.approx(expected, abs=0.005)
    assert "<i>B" in visit(merged.report).inner_text("h1")
    assert ",'=A," in (merged.report.parent / "merged-reviews/scores.csv").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"review": "0"}, "of another review"),
        ({"scores": {"999": 0}}, "of another review"),
        ({"scores": {"1": 3}}, "not a file that the review page saved"),
        ({"rater": " a ", "scores": {"1": 1}}, "scores item 1 otherwise"),
    ],
)
def test_a_wrong_file_is_refused(review, tmp_path, change, message):
    good = saved(tmp_path, review, "A", {1: 0})
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(good.read_text()) | change))
    with pytest.raises(InputError, match=f"bad.json: .*{message}"):
        fewslide.merge_reviews(review.report.parent, [good, tmp_path / "bad.json"])


def test_the_key_of_a_review_is_never_replaced(review, kidney_study):
    folder = review.report.parent
    assert fewslide.review(kidney_study, folder, count=2, settings=BRIEF).results == review.results
    with pytest.raises(InputError, match="holds another review"):
        fewslide.review(kidney_study, folder, count=1, settings=BRIEF)


def test_pseudo_labels_of_a_run_are_reviewed_without_training(swarm_run, tumour_study, visit):
    run = swarm_run.model.parent
    before = set(run.glob("stages/*"))
    findings = fewslide.review(tumour_study, run, of="pseudo-labels", count=1)
    assert set(run.glob("stages/*")) == before
    assert {item["groups"]["method"] for item in findings.results["items"]} == {"swarm"}
    assert all("unannotated" in item["slide"] for item in findings.results["items"])
    assert "swarm" not in visit(findings.report).inner_text("body")
