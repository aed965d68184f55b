"""The report's agreement by case, and its methods paragraph."""

import re
from pathlib import Path

import pytest
from helpers import feature, geojson, noise, write_study
from PIL import Image
from shapely import box

import fewslide
from fewslide.version import VERSION

STORED = Path(__file__).parents[1] / "stored/0.2.0/run/model"


def scored(folder, cases):
    """Score slides of 100 x 100 µm, whose tumour is 10 µm wider each time. The first two are one case."""
    rows = ["slide,annotations,case,mpp,split"]
    for number in range(cases + 1):
        Image.fromarray(noise((100, 100), number)).save(folder / f"{number}.png")
        edge = 10 * (number + 1)
        parts = [feature(box(0, 0, edge, 100), "Tumor"), feature(box(edge, 0, 100, 100), "Stroma")]
        geojson(folder / f"{number}.geojson", parts)
        rows.append(f"{number}.png,{number}.geojson,<b>{max(number, 1)},1,test")
    study = write_study(folder, "\n".join(rows))
    study.write_text(study.read_text().replace('"Tumor", "Stroma"', '"Stroma", "Tumor"'))
    return fewslide.evaluate(STORED, study, folder / "scores")


def test_cases_pool_their_slides_and_get_limits_and_an_icc(tmp_path):
    result = scored(tmp_path, 5)
    agreement, page = result.metrics["test"]["agreement"], result.report.read_text()
    assert list(agreement) == ["Stroma mm2", "Stroma share", "Tumor mm2", "Tumor share"]
    assert agreement["Tumor mm2"]["by_case"]["<b>1"]["annotated"] == pytest.approx(0.003)
    share = agreement["Tumor share"]
    assert [own["annotated"] for own in share["by_case"].values()] == pytest.approx(
        [0.15, 0.3, 0.4, 0.5, 0.6]
    )
    errors = [own["predicted"] - own["annotated"] for own in share["by_case"].values()]
    assert share["bias"] == pytest.approx(sum(errors) / 5, abs=1e-6)
    assert share["limits"][0] < share["bias"] < share["limits"][1] and share["icc"] < 0.5
    assert "these figures are rough" in page and "Bland-Altman plots" in page and "<b>1" not in page
    text, references = result.metrics["methods"].values()
    assert "6 slides of 5 test cases" in text and "trained" not in text
    assert re.findall(r"\[(\d)\]", text) == ["1", "2"] and "Shrout" in references[1]


def test_too_few_cases_get_their_values_only(tmp_path):
    result = scored(tmp_path, 2)
    share = result.metrics["test"]["agreement"]["Tumor share"]
    assert (share["cases"], share["limits"], share["icc"]) == (2, None, None)
    assert "too few cases" in result.report.read_text() and "ICC" not in result.metrics["methods"]["text"]


def test_a_detector_is_compared_on_counts_and_described_as_it_was_trained(detector_run):
    metrics = detector_run.metrics
    for case, scores in metrics["test"]["by_case"].items():
        counts, found = scores["classes"]["Normal"], metrics["test"]["agreement"]["Normal count"]["by_case"]
        assert found[case] == {"annotated": counts["true_count"], "predicted": counts["predicted_count"]}
    text = metrics["methods"]["text"]
    for words in (VERSION, metrics["model"], '"supervised"', "not pretrained", "5 annotated slides"):
        assert words in text
    assert "unannotated" not in text and "frozen" not in text
