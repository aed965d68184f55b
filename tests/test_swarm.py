import numpy as np
import pytest
import torch
from helpers import TINY

from fewslide import InputError
from fewslide.files import OutputFolder
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import judge, summarise
from fewslide.methods.baselines import supervised
from fewslide.methods.fusion import fuse
from fewslide.methods.matching import Matching, similarity
from fewslide.methods.signatures import find_tumour, representatives, signatures
from fewslide.methods.swarm import fit_experts
from fewslide.models.encoders import Encoder
from fewslide.runs.cohort import Cohort
from fewslide.runs.run import Run
from fewslide.runs.stages import Stages
from fewslide.study.settings import Swarm
from fewslide.study.study import Study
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
    matching = Matching.of(annotated, unannotated, {"x", "y", "no tumour"}, Swarm(k=2, min_similarity=0.8))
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
def generated(tmp_path_factory):
    """A run on the generated cohort, the unannotated cases' held-back truth, and the trained swarm."""
    try:
        encoder = Encoder.find("dinov2-s")
    except InputError:
        pytest.skip("the weights of DINOv2-S are neither cached nor within reach")
    with OutputFolder(tmp_path_factory.mktemp("generated")) as folder:
        tumour.write_cohort(folder, size=(1120, 896))
    settings = {
        "training.steps": 100,
        "swarm.tile": 224,
        "swarm.from_generalist": False,
        "validation_share": 0,
    }
    study = Study.load(folder.path, TINY | settings)
    run = Run(study, Cohort.read(study), Stages(folder.path / "stages"))
    generalist = supervised(run)
    experts = fit_experts(run, generalist)
    found = (
        signatures(run, encoder, samples, 0) for samples in (run.annotated, find_tumour(run, generalist))
    )
    matching = Matching.of(*found, experts, study.settings.swarm)

    names = [row.case for row in run.unannotated]
    (folder.path / "truth.csv").write_text(
        "slide,annotations,case\n" + "".join(f"slides/{n}.tif,annotations/{n}.geojson,{n}\n" for n in names)
    )
    return run, Cohort.read(Study.load(folder.path, {"slides": "truth.csv"})).annotated, experts, matching


def test_cases_are_matched_to_experts_of_their_own_morphology(generated):
    matching = generated[3]
    assert len(matching.experts) == len(matching.similarities) == 6
    for case in matching.similarities:
        assert matching.expert_for(case).split("-")[1] == case.split("-")[1]


def test_the_swarms_labels_beat_a_random_experts(generated):
    run, truth, experts, matching = generated
    by_expert = {name: judge(Predictor(e.load(), run.device), truth, "") for name, e in experts.items()}
    matched = [by_expert[matching.expert_for(sample.row.case)][index] for index, sample in enumerate(truth)]
    every_pairing = [item for judged in by_expert.values() for item in judged]
    swarm, random = (summarise(judged, run.card, []) for judged in (matched, every_pairing))
    assert swarm["mean"] > random["mean"] + 0.05
