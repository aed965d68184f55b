import os
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import TINY, offline
from hypothesis import settings
from playwright.sync_api import sync_playwright

import fewslide
from fewslide.files import OutputFolder
from fewslide.synthetic import kidney, tumour

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

LONG_FILES = [
    "test_ray",
    "test_train",
    "test_method_contract",
    "test_faults",
    "test_compare",
    "test_auto",
    "test_swarm",
    "test_sharing",
    "test_shift",
    "test_docs",
    "test_voting",
]


def pytest_collection_modifyitems(items):
    """Start with the long files, so that xdist's workers finish together."""
    ranks = {name: rank for rank, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSLIDE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEWSLIDE_DATA", ""))
    if not (folder / "formats").is_dir():
        pytest.skip("FEWSLIDE_DATA does not name the folder of real cohorts")
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """What `make` returns for a new folder. Of xdist's workers the first makes it, and the others read it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def made(name, make):
        record = shared / f"{name}.pickle"
        with FileLock(shared / f"{name}.lock"):
            if not record.exists():
                record.write_bytes(pickle.dumps(make(tmp_path_factory.mktemp(name))))
        return pickle.loads(record.read_bytes())

    return made


def generated(cohort, path, **options):
    with OutputFolder(path) as folder:
        cohort.write_cohort(folder, **options)
    return folder.path / "study.toml"


@pytest.fixture(scope="session")
def tumour_study(made_once):
    return made_once("tumour", partial(generated, tumour, size=(704, 576), rounds=1))


@pytest.fixture(scope="session")
def kidney_study(made_once):
    small = {"section": (800, 400), "diameters": (40,), "counts": (5, 3, 4)}
    return made_once("kidney", partial(generated, kidney, **small))


@pytest.fixture(scope="session")
def swarm_run(tumour_study, made_once):
    settings = TINY | {"training.steps": 120}
    return made_once("swarm", partial(fewslide.train, tumour_study, method="swarm", settings=settings))


@pytest.fixture(scope="session")
def detector_run(kidney_study, made_once):
    settings = TINY | {"training.steps": 300, "training.learning_rate": 0.01}
    return made_once(
        "detector", partial(fewslide.train, kidney_study, method="supervised", settings=settings)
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
