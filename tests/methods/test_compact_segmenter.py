"""`auto`'s default segmenter: when it is chosen, its resolution, Muon, and the refit of its last layer."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import BRIEF, config, without_plots
from torch.nn import functional

import fewslide
from fewslide.annotations.labels import Boxes
from fewslide.cohort.cohort import Cohort
from fewslide.files import OutputFolder
from fewslide.inference import predictor
from fewslide.inference.loading import blank_model, load_model
from fewslide.loading.settings import settings_from
from fewslide.loading.study import load_study
from fewslide.methods.applying import apply_method, start_run
from fewslide.methods.auto import resolution
from fewslide.methods.auto.imported import load_imported
from fewslide.methods.auto.segmentation import SHARPEN, ProbeTeacher
from fewslide.methods.auto.shared_experts import SwarmTeacher
from fewslide.models.bundle import read_config
from fewslide.models.device import Device
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import resized
from fewslide.models.swarm_file import SwarmFile
from fewslide.runs.earlier import EarlierModel
from fewslide.slides.rasters import UNLABELLED
from fewslide.stages.cache import Stages
from fewslide.study.config import flattened
from fewslide.study.settings import PLACES
from fewslide.tasks.samples import Tile
from fewslide.training.last_layer import refit_last_layer
from fewslide.training.muon import orthogonalised

LEAST = {"task": "segment", "slides": "a.csv", "mpp": 1, "classes": ["Tumor", "Stroma"]}


@pytest.mark.parametrize(
    ("given", "architecture"),
    [
        ({}, "compact"),
        ({"network": {"pretrained": False}}, "compact"),
        ({"method": "supervised", "network": {"architecture": "compact"}}, "compact"),
        ({"method": "supervised"}, "light"),
        ({"network": {"encoder": "resnet18"}}, "light"),
        ({"network": {"frozen": True}}, "light"),
        ({"swarms": ["north.swarm"]}, "light"),
        ({"preset": "paper"}, "unet++"),
    ],
)
def test_it_is_the_default_of_auto_alone_and_brings_its_optimiser(given, architecture):
    settings = settings_from(LEAST | given)
    assert settings.network.architecture == architecture
    assert (settings.training.optimizer == "muon") == (architecture == "compact")


def test_thin_strands_or_an_absent_class_keep_the_resolution():
    broad, thin = np.zeros((2, 160, 160), np.uint8)
    broad[:, 83:], thin[:, 3::20], thin[:, 4::20] = 1, 1, 1
    assert resolution.dice_in_cells([broad], 1) > resolution.MIN_DICE
    assert resolution.dice_in_cells([thin], 1) < 0.5
    assert resolution.dice_in_cells([broad], 2) == 0


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_muon_evens_out_the_singular_values_and_keeps_the_directions(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalised(left * torch.logspace(0, -1.3, 16) @ right) @ right.T
    assert values.diag().min() > 0.6 and values.diag().max() < 1.25
    assert (values - values.diag().diag()).abs().max() < 1e-3


@pytest.mark.parametrize(("area", "is_refitted"), [([0, 1], True), ([1, 1], False)])
def test_a_refit_gives_each_class_its_annotated_area_unless_one_is_missing(area, is_refitted):
    torch.manual_seed(0)
    network, device = blank_model(config("segment", "AB")).network.eval(), Device("cpu", False)
    network.head.out.bias.data = torch.tensor([3.0, 0])
    labels = np.repeat(np.array(area, np.uint8), 32)[:, None].repeat(64, 1)
    tile = Tile(np.dstack([labels * 200] * 3), labels, Boxes(), "")
    one_sided = replace(tile, area=np.ones_like(labels))
    refit_last_layer(network, [tile], [one_sided], 0.6, device)
    share = float(network.dense(device.images(tile.image[None]))[0][0, 0].mean().detach())
    assert share == pytest.approx(0.5, abs=0.1) if is_refitted else share > 0.9


@without_plots()
def test_a_coarsened_model_gets_the_pools_labels_and_is_continued_and_shared_as_it_is(
    tumour_study, tmp_path, monkeypatch
):
    monkeypatch.setattr(predictor, "runs_as_graph", lambda _: False)  # Converting takes seconds.
    monkeypatch.setattr(resolution, "MAX_MPP", 8.0)
    monkeypatch.setattr(resolution, "MIN_DICE", 0.1)
    settings = BRIEF | {"network.encoder": "efficientnet-b0", "training.steps": 1}
    result = fewslide.train(tumour_study, tmp_path, settings=settings)
    saved = read_config(result.model)
    assert (saved.architecture, saved.mpp) == ("compact", 8.0)

    study = load_study(tumour_study, settings)
    run = start_run(study, Cohort.read(study), Stages(tmp_path / "stages"))
    (pool, _), labelled = ProbeTeacher.choose_pool(run), apply_method(run).pseudo_labels
    assert len(labelled) == len(pool) > 0
    for sample in labelled:
        fine, coarse = (sample.row.slide.at(mpp).scale for mpp in (4.0, 8.0))
        for drawn, place in zip(pool[sample.row], sample.places, strict=True):
            np.testing.assert_allclose(place.level0(coarse), drawn.level0(fine), atol=coarse)
            assert (sample.labels.area.read(coarse, place) != UNLABELLED).any()

    swarm = fewslide.swarm_export(tmp_path, tmp_path / "north.swarm")
    assert fewslide.swarm_show(swarm).header["generalist"] == saved.model_dump(mode="json")
    receiver = replace(run, swarms=[SwarmFile.open(swarm)])
    (imported,) = load_imported(receiver, Frozen(PatchFeatures, run.frozen_encoder, "cpu"))
    teacher = SwarmTeacher(imported.generalist, None, 0, soft=False, imported=(imported,)).load()
    coarse_pixels = torch.rand(1, 3, 32, 32)
    (expected,) = load_model(result.model).network.eval().infer(coarse_pixels, 0)
    (found,) = teacher.network.eval().infer(functional.interpolate(coarse_pixels, scale_factor=2), 0)
    assert teacher.config.mpp == 4.0
    torch.testing.assert_close(
        found, functional.normalize(resized(expected[None], (64, 64))[0] ** SHARPEN, p=1, dim=0)
    )

    monkeypatch.setattr(resolution, "MIN_DICE", 2)
    continued = replace(run, earlier=EarlierModel.open(result.model))
    assert [resolution.coarsened(own).settings.mpp for own in (run, continued)] == [4.0, 8.0]


def test_a_run_of_the_light_network_trains_again_with_it(tumour_study, tmp_path, monkeypatch):
    given = {"mpp": 4.0, "network.pretrained": False, "encoder": "test_resnet"}
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.json").touch()
    with OutputFolder(tmp_path) as folder:
        before = load_study(tumour_study, given | {"network.architecture": "light"}).settings
        folder.remember("settings", value=flattened(before.model_dump(mode="json", exclude=PLACES)))
    monkeypatch.setattr(OutputFolder, "require_free", lambda *_: None)
    monkeypatch.setattr("fewslide.workflows.train.start_run", Mock(side_effect=NotImplementedError))
    with pytest.raises(NotImplementedError):
        fewslide.train(tumour_study, tmp_path, settings=given)
    with pytest.raises(fewslide.InputError, match="was 'light' and is now 'compact'"):
        fewslide.train(tumour_study, tmp_path, settings=given | {"network.architecture": "compact"})
