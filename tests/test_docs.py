"""The docs' examples run, their links lead somewhere, and they name every command and setting."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import BRIEF, read_rows, read_shapes, without_plots
from typer.main import get_command
from typer.testing import CliRunner

import fewslide
from fewslide.cli import app
from fewslide.loading.settings import setting_keys, settings_from
from fewslide.methods import METHODS
from fewslide.study.config import overridden
from fewslide.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fewslide ")]


@pytest.mark.parametrize(("task", "cohort"), [("segment", "tumour_study"), ("detect", "kidney_study")])
@without_plots()
def test_the_tutorial_and_the_python_page_run_as_written(task, cohort, request, tmp_path, monkeypatch):
    source = request.getfixturevalue(cohort).parent
    for slide in source.glob("slides/*"):
        folder = tmp_path / "lab" / ("test/West" if slide.name.startswith("test") else "North")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(slide, folder)
        if not slide.name.startswith("unannotated"):
            shutil.copy(source / "annotations" / f"{slide.stem}.geojson", folder)
    presets = TASKS[task].settings.PRESETS
    monkeypatch.setitem(presets, "default", overridden(presets["default"], BRIEF))
    monkeypatch.setitem(METHODS["auto"].presets, (task, "default"), {})
    monkeypatch.chdir(tmp_path)
    for words in commands(ROOT / "docs/tutorial.md"):
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, (words, result.output)
    assert f'task = "{task}"' in Path("lab/study.toml").read_text()
    assert len(list(Path("predictions").glob("*.geojson"))) == len(list(source.glob("slides/*")))
    assert len(read_rows(Path("patients/cases.csv"))) == len(list(source.glob("slides/*")))
    assert all(map(read_shapes, Path("next").glob("*.geojson"))) and Path("next/suggest.html").exists()
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, {})
    assert Path("more-predictions/summary.csv").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_settings_are_valid_and_links_lead_somewhere(page):
    for words in commands(page):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("fewslide", words)
    for block in blocks(page, "toml"):
        least = {"task": "segment", "slides": "a.csv", "mpp": 1, "classes": ["Tumor", "Stroma"]}
        settings_from(least | tomllib.loads(block))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (name, anchor)


def test_every_setting_and_function_is_documented():
    settings, python = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "python.md"))
    assert [key for key in setting_keys() if f"`{key}`" not in settings] == []
    assert [name for name in fewslide.__all__ if not re.search(rf"[`.]{name}\b", python)] == []
