"""The compact detector, and how `auto` distils it."""

from dataclasses import replace

import pytest
import torch
from helpers import BRIEF, config
from torch.nn import functional

from fewslide.annotations.radii import MIRRORED, RAYS
from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError
from fewslide.inference.loading import blank_model
from fewslide.loading.settings import settings_from
from fewslide.loading.study import load_study
from fewslide.methods.applying import apply_method, start_run
from fewslide.methods.auto import distillation
from fewslide.methods.auto.validation_gate import ValidationGate
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.outputs.training_facts import training_facts
from fewslide.runs.earlier import EarlierModel
from fewslide.stages.cache import Stages
from fewslide.tasks.detection.mirrored import MirroredDetector

MOBILENET = EncoderSpec(architecture="mobilenetv4_conv_small")


@pytest.mark.parametrize(
    ("given", "architecture", "encoder"),
    [
        ({}, "compact", "mobilenetv4-s"),
        ({"method": "supervised"}, "light", "resnet18"),
        ({"encoder": "uni"}, "compact", "mobilenetv4-s"),
        ({"encoder": "uni", "method": "supervised"}, "light", "uni"),
        ({"network": {"architecture": "light"}}, "light", "resnet18"),
        ({"network": {"encoder": "resnet50"}}, "light", "resnet50"),
        ({"network": {"frozen": True}}, "light", "resnet18"),
    ],
)
def test_it_is_the_default_unless_a_study_chooses_its_network(given, architecture, encoder):
    network = settings_from({"task": "detect", "slides": "a.csv", "mpp": 1, "classes": ["A"]} | given).network
    assert (network.architecture, network.encoder) == (architecture, encoder)


@pytest.mark.parametrize("network", [{}, {"architecture": "compact", "encoder": MOBILENET}])
def test_the_default_does_not_stand_in_the_way_of_continuing(network, tmp_path):
    model = blank_model(config("detect", **network))
    model.config.encoder = model.config.encoder.model_copy(update={"licence": "Apache-2.0"})
    model.save(tmp_path)
    required = EarlierModel.open(tmp_path).settings_for({"task": "detect"}, tmp_path)
    assert required["network.architecture"] == model.config.architecture


def test_it_refuses_another_encoder():
    with pytest.raises(InputError, match=r'network\.architecture = "light"'):
        blank_model(config("detect", architecture="compact"))


@pytest.mark.parametrize(("max_stride", "deepest"), [(16, (8, 12)), (32, (4, 6))])
def test_its_encoder_keeps_finer_maps_and_has_no_idle_weights(max_stride, deepest):
    network = blank_model(
        config("detect", architecture="compact", encoder=MOBILENET, max_stride=max_stride)
    ).network
    images = torch.rand(2, 3, 64, 96)
    maps = network.compute_maps(images)
    assert maps.shape == (2, 7, 16, 24) and network.encoder(images)[-1].shape[2:] == deepest
    maps.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_the_mirrored_teacher_keeps_maps_that_follow_a_mirror_and_makes_any_others_do_so():
    torch.manual_seed(0)
    teacher = (
        MirroredDetector(EncoderSpec(architecture="test_resnet"), 2, 16, RAYS).eval().requires_grad_(False)
    )
    images = torch.rand(1, 3, 64, 96)
    maps, of_mirror = teacher.maps(images), teacher.maps(images.flip(3)).flip(3)
    torch.testing.assert_close(
        of_mirror[:, :7], maps[:, :7] * torch.tensor([1, -1, 1, 1, 1, 1, 1]).view(7, 1, 1)
    )
    torch.testing.assert_close(of_mirror[:, 7:], maps[:, 7:][:, MIRRORED])

    def slopes(images):
        """Maps whose shifts point up the image's slope, as true shifts point to a centre."""
        level = functional.avg_pool2d(images, 4)[:, 0]
        down, across = torch.gradient(level, dim=(1, 2))
        return torch.stack([level, across, down, *[level] * 4], 1)

    teacher.compute_maps = slopes
    torch.testing.assert_close(teacher.maps(images), slopes(images))


def test_auto_ships_the_student_alone_unless_a_class_is_rare_or_the_student_falls_short(
    kidney_study, tmp_path, monkeypatch
):
    monkeypatch.setattr(distillation, "LIGHT_ENCODER", "test_resnet")
    settings = BRIEF | {"network.encoder": "mobilenetv4-s", "auto.detector": "light", "auto.windows": 2}
    study = load_study(kidney_study, settings | {"training.steps": 1})
    run = start_run(study, Cohort.read(study), Stages(tmp_path))

    def shipped(run, totals=(50, 50, 50, 50)):
        run = replace(run, plan=run.plan.model_copy(update={"class_totals": totals}))
        outcome = apply_method(run)
        config = outcome.model.config()
        assert training_facts(run, outcome)["encoder"]["architecture"] == config.encoder.architecture
        return config.architecture, bool(config.second_opinion)

    monkeypatch.setattr(ValidationGate, "score", lambda *_: None)
    assert shipped(run) == ("compact", False)
    assert shipped(run, totals=(99, 99, 99, 1)) == ("light", True)
    assert shipped(replace(run, unannotated=[])) == ("light", True)
    monkeypatch.setattr(
        ValidationGate, "score", lambda _, model, *__: getattr(model, "name", "") != "Student"
    )
    assert shipped(run) == ("light", True)
