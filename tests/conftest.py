import os
import shutil
from pathlib import Path

import pytest
from helpers import TINY, offline
from hypothesis import settings
from playwright.sync_api import sync_playwright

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


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a file in Chromium, offline. No page may fail, fetch anything, or show a broken picture."""
    context, faults = browser.new_context(offline=True), []

    def open_file(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url[:80]))
        page.goto(path.as_uri())
        assert all(page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)"))
        return page

    yield open_file
    context.close()
    assert not faults


@pytest.fixture
def renamed(tmp_path):
    """A copy of a study in whose table and settings some text is replaced."""

    def copy(study, names):
        folder = shutil.copytree(study.parent, tmp_path / "cohort")
        for path in [folder / "slides.csv", folder / "study.toml", *folder.glob("annotations/*.geojson")]:
            text = path.read_text()
            for old, new in names.items():
                text = text.replace(old, new)
            path.write_text(text)
        return folder / "study.toml"

    return copy


@pytest.fixture
def no_connections():
    with offline():
        yield
