import numpy as np
import pytest
import torch
from helpers import TINY, short_curves

from fewslide import InputError
from fewslide.cohort.cohort import Cohort
from fewslide.files import OutputFolder
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import score_slides, summarise
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.methods.baselines import fit_supervised
from fewslide.methods.swarm.finder import fit_tumour_finder
from fewslide.methods.swarm.fusion import fuse
from fewslide.methods.swarm.matching import Matching, similarity
from fewslide.methods.swarm.recipe import fit_experts
from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.methods.swarm.signatures import representatives, signatures
from fewslide.models.encoders import Encoder
from fewslide.stages.cache import Stages
from fewslide.synthetic import tumour


def test_a_signature_is_the_real_vector_nearest_each_centroid():
    centres = np.array([[0, 0], [50, 0], [0, 50]])
    vectors = (centres[:, None] + np.array([[-3, 0], [0.5, 0], [3, 0]])).reshape(-1, 2)
    assert sorted(representatives(vectors, 3, seed=0).tolist()) == [[0.5, 0], [0.5, 50], [50.5, 0]]
    assert representatives(vectors[[0, 0, 4]], 5, seed=0).tolist() == vectors[[0, 4]].tolist()


def test_similarity_is_the_mean_over_all_pairs():
    first, second = np.array([[1.0, 0], [0, 2]]), np.array([[3.0, 0], [3, 4]])
    assert similarity(first, second, "cosine") == pytest.approx((1 + 0.6 + 0 + 0.8) / 4)
    assert similarity(first, second, "l1") == pytest.approx(-(2 + 6 + 5 + 5) / 4)
    assert similarity(first, second, "l2") == pytest.approx(-(2 + 20**0.5 + 2 * 13**0.5) / 4)
    assert similarity(first, first, "cosine") == pytest.approx(0.5), "a case's heterogeneity"


def test_every_case_has_a_reported_route():
    annotated = {
        "x": np.array([[1.0, 0]]),
        "y": np.array([[0, 1.0]]),
        "no tumour": np.zeros(0),
        "untrained": np.ones((1, 2)),
    }
    unannotated = {
        "near y": np.array([[0.1, 1], [0, 1]]),
        "one tile": np.array([[1, 0.1]]),
        "between": np.ones((2, 2)),
        "empty": np.zeros(0),
    }
    matching = Matching.of(
        annotated, unannotated, {"x", "y", "no tumour"}, SwarmSettings(k=2, min_similarity=0.8)
    )
    assert matching.without_expert == ["no tumour", "untrained"]
    assert [(matching.expert_for(case), matching.route(case)) for case in unannotated] == [
        ("y", "matched"),
        ("x", "matched on 1 of 2 tiles"),
        (None, "below the similarity floor"),
        (None, "no tumour tile"),
    ]


@pytest.mark.parametrize(
    ("expert", "generalist", "known", "fused"),
    [
        ([9, 0, 0, 0], [0, 0, 9, 0], [0, 1, 2, 3], 0),  # The expert wins on overlap.
        ([0, 9, 0, 0], [9, 0, 0, 0], [0, 1, 2, 3], 1),
        ([0, 0, 9, 0], [0, 0, 1, 9], [0, 1, 2, 3], 3),  # The generalist gives the other classes.
        ([0, 0, 9, 0], [9, 5, 1, 2], [0, 1, 2, 3], 3),  # The expert denies tumour: the best other class.
        ([9, 0, 0, 0], [0, 0, 0, 9], [0, 1, 2], 3),  # No say on a class that its case lacks,
        ([9, 0, 0, 0], [0, 9, 0, 0], [0, 2, 3], 1),  # be it an expert class,
        ([1, 9, 0, 0], [0, 0, 9, 0], [0, 2, 3], 0),  # and it never gives such a class.
    ],
)
def test_fusion(expert, generalist, known, fused):
    scores = (torch.tensor(values, dtype=torch.float32).view(4, 1, 1) for values in (expert, generalist))
    assert fuse(*scores, [0, 1], known).item() == fused


@pytest.fixture(scope="module")
@short_curves()
def generated(tmp_path_factory):
    """A run on the generated cohort, the unannotated cases' held-back truth, and the trained swarm."""
    try:
        encoder = Encoder.find("dinov2-s")
    except InputError:
        pytest.skip("the weights of DINOv2-S are neither cached nor within reach")
    with OutputFolder(tmp_path_factory.mktemp("generated")) as folder:
        tumour.write_cohort(folder, size=(1120, 896))
    settings = {
        "mpp": 2.0,
        "training.tile": 64,
        "training.steps": 100,
        "swarm.tile": 128,
        "swarm.from_generalist": False,
        "validation_share": 0,
    }
    study = load_study(folder.path, TINY | settings)
    run = start_run(study, Cohort.read(study), Stages(folder.path / "stages"))
    generalist = fit_supervised(run)
    experts = fit_experts(run, generalist)
    finder = fit_tumour_finder(run, generalist)
    labelled = run.label([(row, finder) for row in run.unannotated])
    found = (signatures(run, encoder, samples, 0) for samples in (run.annotated, labelled))
    matching = Matching.of(*found, experts, study.settings.swarm)

    names = [row.case for row in run.unannotated]
    (folder.path / "truth.csv").write_text(
        "slide,annotations,case\n" + "".join(f"slides/{n}.tif,annotations/{n}.geojson,{n}\n" for n in names)
    )
    return run, Cohort.read(load_study(folder.path, {"slides": "truth.csv"})).annotated, experts, matching


def test_cases_are_matched_to_experts_of_their_own_morphology(generated):
    matching = generated[3]
    assert len(matching.experts) == len(matching.similarities) == 6
    for case in matching.similarities:
        assert matching.expert_for(case).split("-")[1] == case.split("-")[1]


def test_the_swarms_labels_beat_a_random_experts(generated):
    run, truth, experts, matching = generated
    by_expert = {
        name: score_slides(Predictor(e.load(), run.device), truth, "") for name, e in experts.items()
    }
    matched = [by_expert[matching.expert_for(sample.row.case)][index] for index, sample in enumerate(truth)]
    every_pairing = [item for scored_slides in by_expert.values() for item in scored_slides]
    swarm, random = (summarise(scored_slides, run.config, []) for scored_slides in (matched, every_pairing))
    assert swarm["mean"] > random["mean"] + 0.05
