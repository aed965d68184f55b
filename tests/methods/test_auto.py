"""`auto`: its experts, its soft labels, its bounded pool and its guard."""

import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import BRIEF, TINY, config, noise, read_shapes, without_plots
from sklearn.linear_model import Ridge

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import blank_model
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.methods.auto import validation_gate
from fewslide.methods.auto.experts import RidgeExperts, solve
from fewslide.methods.auto.pool import choose_pool
from fewslide.methods.auto.settings import AUTO_WINDOW
from fewslide.models.bundle import OpinionSpec
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.features import PatchFeatures
from fewslide.runs.run import Run
from fewslide.stages.cache import Stages
from fewslide.training.colour import density_moments, mixed_densities, moment_match

ENCODER = EncoderSpec(architecture="test_resnet")


def case(rng, tumour_at):
    """Vectors whose first entry tells the class, with a threshold that the second entry betrays."""
    classes = np.arange(400) % 2
    vectors = (
        rng.normal(0, 0.3, (400, 4)) + np.outer(classes, [1, 0, 0, 0]) + [tumour_at, 3 * tumour_at, 0, 0]
    )
    return torch.tensor(vectors).float(), torch.eye(2)[classes]


def test_one_cases_expert_is_a_ridge_regression():
    vectors, shares = case(np.random.default_rng(0), 0)
    swarm = RidgeExperts(solve([(vectors, shares)], 1, ridge=0.5))
    scaled = ((vectors - swarm.mean) / swarm.spread).numpy()
    expected = Ridge(alpha=0.5 * len(vectors)).fit(scaled, shares.numpy()).predict(scaled)
    weight, bias = swarm.mean_map()
    np.testing.assert_allclose(swarm(vectors, 1), expected, atol=1e-4)
    np.testing.assert_allclose(vectors @ weight.T + bias, expected, atol=1e-4)


def test_the_experts_that_resemble_a_window_beat_their_plain_mean():
    rng = np.random.default_rng(0)
    swarm, (vectors, shares) = RidgeExperts(solve([case(rng, -1), case(rng, 1)], 1, ridge=0.1)), case(rng, 1)
    weight, bias = swarm.mean_map()
    assert (swarm(vectors, 1) - shares).square().mean() < (vectors @ weight.T + bias - shares).square().mean()


def test_restyling_gives_the_other_sites_moments_and_leaves_glass_white():
    own, other = noise((64, 64)), (noise((64, 64), 1) * [1, 0.7, 0.9]).astype(np.uint8)
    wanted = density_moments(other.reshape(-1, 3))
    mix = torch.tensor(moment_match(density_moments(own.reshape(-1, 3)), wanted)).float()[None]
    own[0, 0] = 255
    restyled = (
        mixed_densities(torch.tensor(own).permute(2, 0, 1)[None] / 255, mix)[0].flatten(1).T.numpy() * 255
    )
    np.testing.assert_allclose(density_moments(restyled), wanted, rtol=0.02)
    assert restyled[0].min() > 254


def test_the_pool_is_bounded_and_shared_between_the_slides(tumour_study, tmp_path):
    def pool(windows):
        study = load_study(tumour_study, TINY | {"mpp": 0.5, "auto.windows": windows})
        run = start_run(study, Cohort.read(study), Stages(tmp_path))
        return sorted(map(len, choose_pool(run, (AUTO_WINDOW, 0)).values()))

    assert pool(4) == [2, 2] and pool(10) == [3, 3, 4] and 20 < sum(pool(1000)) <= 3 * 12


def test_an_objects_vector_is_that_of_the_whole_grid():
    features, image = PatchFeatures(ENCODER).eval(), torch.rand(3, 448, 672)
    grid = features(image)
    step = 448 // grid.shape[1]
    cells = torch.tensor([[1, 2], [grid.shape[2] - 2, grid.shape[1] - 3]])
    found = features.at(image, torch.cat([cells, cells + 1], 1) * step)
    torch.testing.assert_close(found, grid[:, cells[:, 1], cells[:, 0]].T, atol=1e-4, rtol=1e-4)


def test_only_a_scarce_class_with_a_size_of_its_own_is_resized_and_only_away_from_the_common_size():
    sizes = {"log_sizes": np.log([20, 60, 20, 60]).tolist(), "log_spreads": [0.2, 0.2, 0.2, 0.7]}
    spec = OpinionSpec(encoder=ENCODER, share=0.5, counts=[100_000, 20, 20, 20], **sizes)
    network = blank_model(config("detect", "ABCD", second_opinion=spec)).network
    sides, classes = torch.tensor([30, 90, 30, 10, 30, 30.0]), torch.tensor([1, 1, 2, 2, 0, 3])
    boxes = network._resized(sides[:, None] * torch.tensor([-0.5, -0.5, 0.5, 0.5]), classes)
    expected = [30 * 2 ** (200 / 220), *sides[1:].tolist()]
    assert (boxes[:, 2] - boxes[:, 0]).tolist() == pytest.approx(expected, rel=1e-3)


@without_plots()
def test_it_is_the_default_and_its_detector_predicts_from_its_folder(kidney_study, tmp_path):
    settings = TINY | {"training.steps": 100, "training.learning_rate": 0.01, "auto.step_share": 0.25}
    result = fewslide.train(kidney_study, tmp_path / "run", settings=settings | {"auto.detector": "light"})
    assert result.metrics["method"] == "auto" and result.metrics["test"]["classes"]["Normal"]["ap50"] > 0.7
    saved = json.loads((result.model / "model.json").read_text())
    assert saved["confidence"] == result.metrics["validation"]["confidence"] != 0.25
    slide = next(kidney_study.parent.glob("slides/test-*.tif"))
    fewslide.predict(result.model, slide, tmp_path / "found")
    centres = [
        shape.centroid.coords[0] for shape, _ in read_shapes(tmp_path / "found" / f"{slide.stem}.geojson")
    ]
    assert 0 < len(centres) == len(set(centres))
    assert fewslide.explain(result.model, kidney_study, tmp_path / "run", errors=1).results["places"]


@without_plots()
def test_where_pseudo_labels_hurt_the_model_does_without_them(tumour_study, tmp_path, monkeypatch):
    label = Run.label
    settings = TINY | {"mpp": 4.0, "training.tile": 64, "training.steps": 60, "auto.pseudo_share": 0.95}

    class Wrong:
        def __init__(self, area):
            self.touches, self.read = area.touches, lambda *place: area.read(*place) // 255 * 255

    def one_class_everywhere(*arguments, **options):
        return [
            replace(s, labels=replace(s.labels, area=Wrong(s.labels.area)))
            for s in label(*arguments, **options)
        ]

    monkeypatch.setattr(Run, "label", one_class_everywhere)
    result = fewslide.train(tumour_study, tmp_path, settings=settings)
    found = result.metrics["auto"]
    assert not found["unannotated_used"] and found["student"] < found["supervised"] - validation_gate.MARGIN
    assert result.metrics["test"]["mean"] > found["student"] + 0.1
    assert "did not help, so the model does without them" in result.report.read_text()


@without_plots()
def test_validation_is_scored_by_a_model_that_did_not_learn_from_it(tumour_study, tmp_path, monkeypatch):
    fit, taught = Run.fit, {}

    def watched(run, name, samples, *arguments, **options):
        taught[name] = fit(run, name, samples, *arguments, **options), {sample.row.case for sample in samples}
        return taught[name][0]

    monkeypatch.setattr(Run, "fit", watched)
    monkeypatch.setattr(validation_gate, "MARGIN", 1)
    validation = fewslide.train(tumour_study, tmp_path / "run", settings=BRIEF).metrics["validation"]
    (held_out,) = validation["by_case"]
    assert [held_out in cases for _, cases in taught.values()] == [False, False, True]
    table = tumour_study.with_name("slides.csv").read_text().splitlines()
    row = next(line for line in table if f",{held_out}," in line).replace(",train", ",test")
    row = row.replace("slides/", f"{tumour_study.parent}/slides/").replace(
        "annotations/", f"{tumour_study.parent}/annotations/"
    )
    (tmp_path / "slides.csv").write_text(f"{table[0]}\n{row}")
    (tmp_path / "study.toml").write_text(tumour_study.read_text())
    student = fewslide.evaluate(taught["Student"][0].stage.folder, tmp_path / "study.toml", tmp_path / "out")
    assert student.metrics["test"]["mean"] == validation["mean"]


def test_yolo_keeps_its_own_default_method(kidney_study):
    yolo = {"network.architecture": "yolov8n"}
    assert load_study(kidney_study, yolo).settings.method == "pseudo-label"
    with pytest.raises(fewslide.InputError, match="auto needs the light detector"):
        load_study(kidney_study, yolo | {"method": "auto"})


@pytest.mark.parametrize(
    ("leads", "is_preferred"),
    [
        ([0.4, 0.0], False),
        ([0.1, 0.1], True),
        ([0.1], True),
        ([0.4, 0, 0], False),
        ([0.1, 0, 0.2, 0.1, 0], True),
    ],
)
def test_one_odd_validation_case_does_not_overturn_the_favourite(leads, is_preferred):
    cases = {str(index): lead for index, lead in enumerate(leads)}

    class Gate(validation_gate.ValidationGate):
        _tiles = Mock(locations=[Mock(**{"sample.row.case": case}) for case in cases])

        def score(self, teacher, restyled=True, without=None):
            return (teacher == "rival") * np.mean([lead for case, lead in cases.items() if case != without])

    assert Gate(None, {}).prefers("rival", "favourite") == is_preferred
