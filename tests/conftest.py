import os
from pathlib import Path

import pytest
from helpers import TINY
from hypothesis import settings

import fewslide
from fewslide.files import OutputFolder
from fewslide.synthetic import kidney, tumour

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEWSLIDE_DATA", ""))
    if not (folder / "formats").is_dir():
        pytest.skip("FEWSLIDE_DATA does not name the folder of real cohorts")
    return folder


@pytest.fixture(scope="session")
def tumour_study(tmp_path_factory):
    with OutputFolder(tmp_path_factory.mktemp("tumour")) as folder:
        tumour.write_cohort(folder, size=(704, 576), rounds=1)
    return folder.path / "study.toml"


@pytest.fixture(scope="session")
def kidney_study(tmp_path_factory):
    with OutputFolder(tmp_path_factory.mktemp("kidney")) as folder:
        kidney.write_cohort(folder, section=(800, 400), diameters=(40,), counts=(5, 3, 4))
    return folder.path / "study.toml"


@pytest.fixture(scope="session")
def swarm_run(tumour_study, tmp_path_factory):
    return fewslide.train(
        tumour_study,
        tmp_path_factory.mktemp("swarm"),
        method="swarm",
        settings=TINY | {"training.steps": 120},
    )


@pytest.fixture(scope="session")
def detector_run(kidney_study, tmp_path_factory):
    longer = {"training.steps": 300, "training.learning_rate": 0.01}
    return fewslide.train(
        kidney_study, tmp_path_factory.mktemp("detector"), method="supervised", settings=TINY | longer
    )
