"""Small slides, annotations and studies for tests."""

import csv
import json
import shutil
import socket
from contextlib import contextmanager
from unittest.mock import Mock, patch

import numpy as np
import shapely
import tifffile
from PIL import Image

from fewslide.cohort.cohort import Cohort
from fewslide.files import write_csv
from fewslide.loading.study import load_study
from fewslide.models.bundle import ModelConfig
from fewslide.models.colours import class_colours
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.slides.slide import Slide
from fewslide.synthetic.canvas import write_pyramid

TINY = {
    "device": "cpu",
    "encoder": "test_resnet",
    "network.encoder": "test_resnet",
    "network.pretrained": False,
    "training.tile": 96,
    "training.batch": 6,
    "training.steps": 8,
    "training.learning_rate": 0.005,
    "training.encoder_rate": 1.0,
    "training.frozen_stride": 0,
    "training.frozen_norm": False,
    "swarm.tile": 96,
    "style.steps": 4,
    "auto.windows": 6,
}
"""A tiny network with random weights, of which nothing is worth freezing."""
BRIEF = TINY | {"training.steps": 3, "training.tile": 64, "training.batch": 2, "style.steps": 2}
BRIEF |= {"mpp": 4.0, "swarm.tile": 32, "swarm.k": 2}
"""For tests of plumbing, in which nothing need be learnt."""


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={str(value).lower()}")]


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(40, 200, (size[1], size[0], 3), dtype=np.uint8)


def pyramid(path, picture, mpp=1.0, levels=3):
    write_pyramid(path, picture, mpp, levels, compression="zlib")
    return Slide.open(path)


def feature(geometry, name=None, **properties):
    classification = {"classification": {"name": name}} if name else {}
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": classification | properties,
    }


def geojson(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def config(task="segment", classes=("A", "B"), **changes):
    fields = {
        "mpp": 1.0,
        "architecture": "light",
        "window": 256,
        "overlap": 64,
        "encoder": EncoderSpec(architecture="test_resnet"),
    }
    return ModelConfig(
        task=task, classes=list(classes), colours=class_colours(len(classes)), **fields | changes
    )


def write_study(folder, table, task="segment", extra=""):
    (folder / "slides.csv").write_text(table, encoding="utf-8")
    head = f'task = "{task}"\nslides = "slides.csv"\nmpp = 1.0\nclasses = ["Tumor", "Stroma"]\n'
    (folder / "study.toml").write_text(head + extra)
    return folder / "study.toml"


def read_one(folder, annotations, task="segment", extra="", picture=None, corrected=""):
    """The labels that a file gives a slide at 1 µm/px, or None, and the notes."""
    Image.fromarray(noise((200, 100)) if picture is None else picture).save(folder / "a.png")
    table = f"slide,annotations,case,mpp,corrected\na.png,{annotations},1,1,{corrected}"
    study = load_study(write_study(folder, table, task, extra))
    cohort = Cohort.read(study)
    return cohort.annotated[0].labels if cohort.annotated else None, [*study.notes, *cohort.notes]


def read_shapes(path):
    """Each feature of a prediction as its geometry and its properties."""
    features = json.loads(path.read_text())["features"]
    return [(shapely.geometry.shape(item["geometry"]), item["properties"]) for item in features]


@contextmanager
def table_of(folder):
    """The rows of a slides.csv, which are written back."""
    rows = list(csv.DictReader((folder / "slides.csv").read_text("utf-8-sig").splitlines()))
    yield rows
    write_csv(folder / "slides.csv", rows)


def copied(study, folder):
    """Return the study file of a copy of the cohort."""
    return shutil.copytree(study.parent, folder / "cohort") / "study.toml"


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def spoil(path, levels=(0, 1, 2), tile=0):
    """Overwrite one tile of each of these levels, as a failing drive might."""
    with tifffile.TiffFile(path) as file:
        places = [(file.pages[n].dataoffsets[tile], file.pages[n].databytecounts[tile]) for n in levels]
    with path.open("rb+") as file:
        for offset, length in places:
            file.seek(offset)
            file.write(b"\x01" * length)


@contextmanager
def offline():
    """Refuse every connection, and fail at the end if one was tried."""
    refuse = Mock(side_effect=OSError)
    with (
        patch.multiple(socket.socket, connect=refuse, connect_ex=refuse),
        patch.object(socket, "getaddrinfo", refuse),
    ):
        yield
    refuse.assert_not_called()


@contextmanager
def short_curves():
    """Give a learning curve two points. Each costs a validation pass, and changes no weight."""
    with patch("fewslide.runs.fitting.CHECKS", 2):
        yield


@contextmanager
def without_plots():
    """Build the figures from their data but do not render them, which takes longer than a brief training."""
    with short_curves(), patch("matplotlib.figure.Figure.savefig"):
        yield
