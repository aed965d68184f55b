"""The probe of `auto`'s segmenter, and training on strokes alone."""

import shutil
import uuid

import numpy as np
import shapely
import torch
from helpers import TINY, table_of, without_plots
from scipy import ndimage

import fewslide
from fewslide.annotations.marks import Mark
from fewslide.cohort.cohort import Cohort
from fewslide.inference.predictor import padded
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.methods.auto.probe import ridge
from fewslide.methods.auto.probe.fitting import fit_probes
from fewslide.methods.auto.segmentation import ProbeTeacher
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.stages.cache import Stages
from fewslide.study.marks import MarkStore


def cells(rng, count, stain):
    """The first entry tells the class roughly. The second does so better, unless the stain changes."""
    classes = np.arange(count) % 2
    signs = 2 * classes - 1
    columns = [signs + rng.normal(0, 0.5, count), signs + rng.normal(stain, 0.1, count), np.ones(count)]
    return torch.tensor(np.column_stack(columns)).float(), torch.tensor(classes)


def accuracy(weights, descriptors, classes):
    return float((ridge.probabilities(descriptors, weights).argmax(1) == classes).float().mean())


def test_the_probe_does_not_rely_on_what_restaining_changes():
    rng = np.random.default_rng(0)
    descriptors, classes = cells(rng, 400, 0)
    labelled, elsewhere = ridge.Examples(descriptors, torch.eye(2)[classes]), cells(rng, 400, 2)
    changes = torch.tensor([[0, 1.0, 0], [0, -1.0, 0]])
    assert accuracy(ridge.solve(labelled, descriptors[:0], 0 * changes), *elsewhere) < 0.6
    assert accuracy(ridge.solve(labelled, descriptors[:0], changes), *elsewhere) > 0.95


def test_self_training_mends_a_border_that_two_labels_set_askew():
    rng = np.random.default_rng(0)
    classes = torch.arange(1000) % 2
    columns = [2 * classes.numpy() - 1 + rng.normal(0, 0.2, 1000), rng.normal(0, 0.7, 1000), np.ones(1000)]
    pool = torch.tensor(np.column_stack(columns)).float()
    labelled = ridge.Examples(torch.tensor([[-1, -1, 1], [1, 1, 1.0]]), torch.eye(2))
    alone, taught = (ridge.solve(labelled, own, torch.zeros(1, 3)) for own in (pool[:0], pool))
    assert accuracy(taught, pool, classes) > accuracy(alone, pool, classes) + 0.03


def test_a_window_of_the_pool_is_encoded_once_and_gets_the_probabilities_of_any_image(
    tumour_study, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEWSLIDE_FP32", "1")  # bf16 rounds more coarsely than the comparison below.
    study = load_study(tumour_study, TINY | {"mpp": 4.0})
    run = start_run(study, Cohort.read(study), Stages(tmp_path))
    features, (pool, _) = Frozen(PatchFeatures, run.frozen_encoder, "cpu"), ProbeTeacher.choose_pool(run)
    first, second = (probe.load() for probe in fit_probes(run, features, pool))
    row, places = next(iter(pool.items()))
    image = run.device.images(row.slide.at(4.0).read(padded(places[0]))[None])[0]
    calls = []
    features().register_forward_hook(lambda *_: calls.append(1))
    known = first(image)
    assert not calls
    image[0, 0, 0] = (image[0, 0, 0] - 1 / 255).abs()
    torch.testing.assert_close(first(image), known, atol=0.02, rtol=0)
    assert calls and not torch.equal(first.weights, second.weights)


@without_plots()
def test_auto_learns_from_strokes_alone_and_validates_on_them(tumour_study, tmp_path):
    study, rng = load_study(tumour_study), np.random.default_rng(0)
    folder = shutil.copytree(tumour_study.parent, tmp_path / "study")
    with table_of(folder) as rows:
        for row in rows:
            row["annotations"] *= row["split"] == "test"
    store = MarkStore.of_study(folder / "study.toml")
    for sample in Cohort.read(study).annotated:
        view = sample.row.slide.at(8.0)
        truth, marks = sample.labels.area.read(view.scale, view.whole), []
        for index, name in enumerate(study.settings.classes):
            inner = np.argwhere(ndimage.binary_erosion(truth == index, np.ones((3, 7))))
            for y, x in rng.permutation(inner)[:8] + 0.5:
                line = shapely.LineString(np.array([(x - 2, y), (x + 2, y)]) * view.scale)
                marks.append(Mark(str(uuid.UUID(bytes=rng.bytes(16))), name, line, 2 * view.scale))
        store.change(sample.row.slide, marks)
    settings = TINY | {"mpp": 4.0, "training.tile": 64, "training.steps": 20}
    metrics = fewslide.train(folder / "study.toml", tmp_path / "run", settings=settings).metrics
    assert metrics["cohort"]["validation_cases"] and metrics["validation"]["mean"] > 0.5
    assert metrics["test"]["mean"] > 0.5, metrics["test"]["mean"]
