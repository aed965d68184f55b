"""Each fast path of prediction gives what the plain way gives."""

import sys

import cv2
import numpy as np
import openslide
import pytest
import tifffile
import torch
from helpers import config, noise, pyramid

from fewslide.inference import compiled
from fewslide.inference.loading import blank_model, load_model
from fewslide.inference.predictor import Predictor
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue
from fewslide.tasks.detection.matching import overlapping

EAGER = Device("cpu", False)


def both_ways(model, slide, monkeypatch, device):
    """The prediction in plain fp32, and on the fast path."""
    plain = Predictor(model, EAGER).predict(slide, find_tissue(slide, False))
    monkeypatch.setattr(compiled, "WORTHWHILE_PIXELS", 1)
    predictor, threads = Predictor(model, device), torch.get_num_threads()
    fast = predictor.predict(slide, find_tissue(slide, False))
    assert torch.get_num_threads() == threads and model.network.compiled is None
    assert device.name != "cpu" or all(predictor._runner._compiler._compiled_parts)
    return plain, fast


def trained(run, study):
    model = load_model(run.model)
    model.config = model.config.model_copy(update={"window": 192, "overlap": 64})
    return model, Slide.open(next(study.parent.glob("slides/test-*")))


DEVICES = [
    Device("cpu", False, 2),
    Device("cpu", Device.choose("cpu").bf16, 2),
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
def test_a_trained_segmenter_gives_the_same_pixels(swarm_run, tumour_study, monkeypatch, device):
    model, slide = trained(swarm_run, tumour_study)
    found = both_ways(model, slide, monkeypatch, Device.choose(device) if device == "cuda" else device)
    view = slide.at(model.config.mpp)
    plain, fast = (labels.area.read(view.scale, view.whole) for labels in found)
    assert len(np.unique(plain)) > 1 and (plain == fast).mean() >= 0.995
    assert sys.modules.get("openvino_telemetry") is None


@pytest.mark.parametrize("device", DEVICES)
def test_a_trained_detector_finds_the_same_objects(detector_run, kidney_study, monkeypatch, device):
    model, slide = trained(detector_run, kidney_study)
    plain, fast = both_ways(model, slide, monkeypatch, Device.choose(device) if device == "cuda" else device)
    sure = plain.boxes[plain.boxes.scores > model.config.confidence + 0.03]
    matched, _, shared = overlapping(sure, fast.boxes)
    assert len(set(matched[shared > 0.9])) >= 0.95 * len(sure) > 3  # Of two near peaks, either may win.


@pytest.mark.parametrize(
    ("task", "architecture", "encoder"),
    [
        ("segment", "unet++", "test_efficientnet"),
        ("segment", "light", "test_vit"),
        ("detect", "yolov8n", "none"),
    ],
)
def test_other_networks_compile_to_the_same_maps(task, architecture, encoder, monkeypatch):
    monkeypatch.setattr(compiled, "WORTHWHILE_PIXELS", 1)
    network = blank_model(
        config(task, architecture=architecture, encoder=EncoderSpec(architecture=encoder))
    ).network
    images = EAGER.images(noise((96, 96))[None])
    with torch.inference_mode(), compiled.Compiler(network.eval(), 96, EAGER).serving(1):
        assert network.compiled
        torch.testing.assert_close(network.maps(images), network.compute_maps(images), rtol=1e-3, atol=1e-3)


def test_unet_plus_plus_gives_the_same_scores_when_folded():
    torch.manual_seed(0)
    settings = config(architecture="unet++", encoder=EncoderSpec(architecture="test_efficientnet"))
    network, images = blank_model(settings).network, EAGER.images(noise((96, 64))[None])
    torch.optim.swa_utils.update_bn([images], network)
    with torch.no_grad():
        own = network.eval()(images)
        torch.testing.assert_close(network.folded()(images), own, rtol=1e-3, atol=1e-3)
    assert own.std() > 0.01


def test_windows_in_batches_give_the_same_result(tmp_path, monkeypatch):
    slide, model = pyramid(tmp_path / "a.tif", noise((900, 500))), blank_model(config())
    one = Predictor(model, EAGER).predict(slide, find_tissue(slide, False))
    monkeypatch.setattr(Device, "windows_at_once", lambda *_: 3)
    many = Predictor(model, Device("cpu", False, 6)).predict(slide, find_tissue(slide, False))
    assert (one.area.read(1, slide.at(1).whole) == many.area.read(1, slide.at(1).whole)).mean() > 0.999


def test_our_decoding_of_yolo_is_that_of_ultralytics():
    network = blank_model(config("detect", architecture="yolov8n")).network.eval()
    for parameter in network.yolo.model[-1].cv2.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    images = EAGER.images(noise((96, 64))[None])
    with torch.inference_mode():
        theirs = network.yolo(images)[0][0].T
        ours = network.infer(images, 0)[0]
    torch.testing.assert_close(ours[:, :2], theirs[:, :2] - theirs[:, 2:4] / 2, rtol=0, atol=1e-3)
    torch.testing.assert_close(ours[:, 2:4], theirs[:, :2] + theirs[:, 2:4] / 2, rtol=0, atol=1e-3)
    torch.testing.assert_close(ours[:, 4], theirs[:, 4:].amax(1))


@pytest.mark.parametrize("colours", ["rgb", "ycbcr"])
@pytest.mark.parametrize("mpp", [1, 2, 3, 4, 8, 16, 2.3, 5.1])
def test_jpeg_decoded_small_is_the_picture_made_small(tmp_path, colours, mpp):
    picture = cv2.resize(noise((24, 18)), (1173, 782), interpolation=cv2.INTER_CUBIC)
    arguments = {"level": 95, "outcolorspace": colours}
    tifffile.imwrite(
        tmp_path / "a.tif", picture, tile=(240, 240), compression="jpeg", compressionargs=arguments
    )
    view, lossless = (
        Slide.open(tmp_path / "a.tif", 1).at(mpp),
        pyramid(tmp_path / "b.tif", picture, levels=1).at(mpp),
    )
    assert view.slide.reader.jpeg_tiles(0)
    window = Window(7, 5, view.size[0] - 10, view.size[1] - 8)
    assert np.abs(view.read(window).astype(int) - lossless.read(window)).mean() < 1.5


def test_a_real_aperio_slide_is_read_as_openslide_reads_it(real_data):
    path = real_data / "formats/slides/svs/CMU-1-Small-Region.svs"
    slide, theirs = Slide.open(path), openslide.OpenSlide(path).read_region((900, 800), 0, (600, 600))
    assert slide.reader.jpeg_tiles(0)
    assert np.array_equal(slide.reader.read(0, Window(900, 800, 600, 600)), theirs.convert("RGB"))
    halved = slide.at(2 * slide.mpp).read(Window(450, 400, 300, 300))
    assert np.abs(halved.astype(int) - theirs.convert("RGB").reduce(2)).mean() < 1
