"""The published settings. docs/methods.md says which others are our choice."""

import pytest
import torch
from helpers import config

from fewslide.inference.loading import blank_model
from fewslide.loading.settings import settings_from
from fewslide.methods.style.networks import Generator
from fewslide.models.encoders import Encoder
from fewslide.runs.fitting import _schedule
from fewslide.study.config import flattened


def paper(task):
    return settings_from(
        {"task": task, "preset": "paper", "slides": "s.csv", "mpp": 1, "classes": ["A", "B"]}
    )


SWARM = {
    "network.architecture": "unet++",
    "network.encoder": "efficientnet-b0",
    "network.pretrained": True,
    "network.frozen": False,
    "training.tile": 512,
    "training.tile_overlap": 128,
    "training.sampling": "grid",
    "training.epochs": 36,
    "training.steps": None,
    "training.max_steps": None,
    "training.schedule": "step",
    "training.lr_step_epochs": 10,
    "training.encoder_rate": 1,
    "training.frozen_stride": 0,
    "training.frozen_norm": False,
    "training.weight_decay": 0,
    "training.class_weighting": 1,
    "training.keep": "best",
    "training.patience": None,
    "encoder": "uni",
    "swarm.tile": 224,
    "swarm.tumour_share": 0.6,
    "swarm.k": 5,
    "swarm.distance": "cosine",
    "swarm.min_similarity": None,
    "swarm.max_tiles": 0,
    "swarm.expert_validation": 0.1,
    "swarm.from_generalist": False,
    "pseudo.threshold": None,
    "pseudo.max_windows": 0,
    "pseudo.artefacts": True,
    "pseudo.from_teacher": False,
}
DETECTION = {
    "network.architecture": "yolov8l",
    "network.pretrained": True,
    "training.tile": 640,
    "training.tile_overlap": 0,
    "training.batch": 64,
    "training.epochs": 500,
    "training.patience": 50,
    "training.oversample": 1,
    "validation_share": 1 / 3,
    "yolo.hsv_h": 0.2,
    "yolo.degrees": 90,
    "yolo.flipud": 0.5,
    "yolo.box": 7.5,
    "yolo.cls": 0.5,
    "yolo.dfl": 1.5,
    "pseudo.threshold": 0.5,
    "pseudo.rounds": 1,
    "pseudo.teach_classes": True,
    "pseudo.from_teacher": True,
    "prediction.nms_iou": 0.5,
    "style.filters": 32,
    "style.levels": 4,
    "style.blocks": 5,
    "style.instance_norm": True,
    "style.cycle_weight": 10,
    "style.cycle_worst_share": 0.1,
    "style.identity_weight": 0.5,
    "style.residual_weight": 0.2,
    "style.learning_rate": 1e-4,
    "style.batch": 4,
    "style.epochs": 100,
    "style.steps": None,
}


@pytest.mark.parametrize(("task", "published"), [("segment", SWARM), ("detect", DETECTION)])
def test_published_settings(task, published):
    settings = flattened(paper(task).model_dump())
    assert {key: settings[key] for key in published} == published


def test_three_tile_sizes_train_and_the_larger_two_evaluate():
    settings = paper("detect")
    assert len(settings.training.tile_scales) == 3 and settings.training.tile_scales[0] * 640 == 680
    assert settings.prediction.scales == settings.training.tile_scales[1:]


def test_the_schedule_is_step_lr_over_36_epochs():
    training = paper("segment").training
    schedule = _schedule(training, tiles=7 * training.batch)
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)], training.learning_rate)
    reference = torch.optim.lr_scheduler.StepLR(optimizer, 10)
    assert (schedule.steps, schedule.check_every, schedule.keep_best) == (36 * 7, 7, True)
    for epoch in range(36):
        assert (
            schedule.rate(7 * epoch)
            == schedule.rate(7 * epoch + 6)
            == pytest.approx(reference.get_last_lr()[0])
        )
        optimizer.step()
        reference.step()


def test_the_network_is_the_librarys_unet_plus_plus():
    import segmentation_models_pytorch as smp

    ours = blank_model(
        config(architecture="unet++", encoder=Encoder.find("efficientnet-b0", False).spec)
    ).network
    theirs = smp.UnetPlusPlus("tu-efficientnet_b0", encoder_weights=None, classes=2)
    for mine, published in zip(theirs.state_dict().values(), ours.state_dict().values(), strict=True):
        mine.copy_(published)
    images = torch.rand(1, 3, 64, 64)
    assert torch.equal(ours.eval()(images), theirs.eval()(ours.normalise(images)))


def test_the_published_generator_adds_a_bounded_residual():
    generator, images = Generator(paper("detect").style), torch.rand(1, 3, 64, 64)
    ways = torch.tensor([[0, 1]])
    assert torch.equal(generator(images, ways), images)
    torch.nn.init.normal_(generator.last.weight, std=9)
    assert 0.9 < (generator(images, ways) - images).abs().max() <= 1.0001
