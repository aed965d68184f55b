"""Windows refuses to rename, replace or delete a file that is open or mapped, or a folder that holds one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from helpers import BRIEF, without_plots
from torch import nn

import fewslide
from fewslide.files import OutputFolder
from fewslide.models.device import Device
from fewslide.study.config import overridden
from fewslide.synthetic import tumour
from fewslide.tasks.segmentation.settings import PRESETS
from fewslide.training import loop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it imitates Windows through /proc")


@pytest.fixture
def like_windows(monkeypatch):
    """Fail the test on any move or deletion that Windows would refuse, even where errors are ignored."""
    refused = []

    def held():
        maps = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()
        mapped = {line.split(maxsplit=5)[-1] for line in maps}
        return mapped | {file.path for file in psutil.Process().open_files()}

    def watch(module, name, count):
        original = getattr(module, name)

        def watched(*arguments, **options):
            paths = [os.path.realpath(path) + "/" for path in arguments[:count] if os.path.lexists(path)]
            if paths and "dir_fd" not in options:
                refused.extend((name, file) for file in held() if f"{file}/".startswith(tuple(paths)))
            return original(*arguments, **options)

        monkeypatch.setattr(module, name, watched)

    for name, count in {"rename": 2, "replace": 2, "unlink": 1, "remove": 1}.items():
        watch(os, name, count)
    watch(shutil, "rmtree", 1)
    yield refused
    assert not refused


def test_the_imitation_notices_an_open_file(like_windows, tmp_path):
    (folder := tmp_path / "a").mkdir()
    with (folder / "file").open("wb"):
        folder.rename(tmp_path / "b")
    assert like_windows.pop() == ("rename", str(folder / "file"))


class Descending:
    """A training step with one weight and an optimiser that has a state."""

    def __init__(self):
        self.modules, self.device = nn.ModuleDict({"layer": nn.Linear(1, 1)}), Device("cpu", False)
        self.optimizers = [torch.optim.AdamW(self.modules.parameters())]

    def draw(self, index, rng):
        return torch.ones(1)

    def update(self, batch, progress):
        (loss := self.modules.layer(batch).sum()).backward()
        self.optimizers[0].step()
        return loss

    def validate(self):
        return None


def test_a_resumed_training_replaces_its_checkpoint(like_windows, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    for steps in (2, 4):
        history = loop.train(Descending(), loop.Schedule(steps, 1, lambda _: 0.1), 0, tmp_path, "")
    assert history.steps == [1, 2, 3, 4]


@without_plots()
def test_training_and_predicting_twice_into_the_same_folders(tumour_study, like_windows, tmp_path):
    slide = next(tumour_study.parent.glob("slides/test*"))
    for _ in range(2):
        result = fewslide.train(tumour_study, tmp_path / "run", settings=BRIEF)
        assert fewslide.predict(result.model, slide, tmp_path / "found")
        (tmp_path / "found" / f"{slide.stem}.geojson").unlink()


def test_generating_the_demo_and_exporting_its_swarm(like_windows, tmp_path, monkeypatch):
    for key, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, key, overridden(preset, BRIEF))
    with OutputFolder(tmp_path / "cohort") as folder:
        tumour.write_cohort(folder, size=(352, 288), rounds=1)
    assert fewslide.swarm_export(folder.path / "study.toml", tmp_path / "a.swarm").exists()


def test_output_survives_a_code_page_that_lacks_our_letters():
    command = [sys.executable, "-c", "from fewslide.cli import main; main()", "predict", "--help"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp932"}, capture_output=True)
    assert done.returncode == 0 and rb"\xb5m/px" in done.stdout
