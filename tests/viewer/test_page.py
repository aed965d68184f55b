"""The viewer's page in Chromium."""

import errno
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest
from made_predictions import objects, stained, study_of, write_predictions
from playwright.sync_api import expect

import fewslide
from fewslide.study.marks import MarkStore
from fewslide.viewer.layers import LayerState
from fewslide.viewer.live_layer import LiveLayer

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture
def tab(browser):
    """Opens addresses in tabs of one profile. The live model, which has tests of its own, stays unbuilt."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 768}), []

    def open_address(address):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.goto(address)
        expect(page.locator("#scale")).to_contain_text("µm")
        return page

    with patch.object(LiveLayer, "state", return_value=LayerState()):
        yield open_address
    context.close()
    assert not faults


def stroke(page, y):
    page.mouse.move(600, y)
    page.mouse.down()
    page.mouse.move(700, y + 20, steps=3)
    page.mouse.up()


def test_a_bare_folder_is_painted_and_no_mark_is_lost(tab, tmp_path):
    slide, store = stained(tmp_path / "a.tif", (600, 500)), MarkStore.of_study(tmp_path)
    with fewslide.view(tmp_path, port=0, browser=False) as server:
        page = tab(server.address)
        expect(page.locator("#layers")).to_contain_text("None on this slide")
        assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
        page.keyboard.press("p")
        page.get_by_text("Start painting").click()
        page.fill("#new-class", MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#paint .stack button")).to_contain_text(MARKUP)
        stroke(page, 300)
        stroke(page, 350)
        page.keyboard.press("z")
        expect(page.locator("#saving")).to_have_text("All marks saved")
        assert [mark.name for mark in store.read(slide)] == [MARKUP]

        other = tab(page.url)
        other.keyboard.press("e")
        expect(other.locator(".leaflet-overlay-pane canvas")).to_be_attached()  # The marks are drawn.
        other.mouse.click(650, 310)
        expect(other.locator("#saving")).to_have_text("All marks saved")
        assert store.read(slide) == []
        other.close()
        with patch.object(MarkStore, "change", side_effect=OSError(errno.ENOSPC, "No space left")):
            stroke(page, 400)
            expect(page.locator("#alerts")).to_contain_text("No space left")
            server.stop()
    stroke(page, 450)
    expect(page.locator("#saving")).to_have_text("2 changes not saved")
    page.close()
    with fewslide.view(tmp_path, port=urlsplit(server.address).port, browser=False) as server:
        page = tab(server.address)
        page.wait_for_function("() => !localStorage.length")
    assert len(store.read(slide)) == 2


def test_names_stay_text_back_works_and_finds_are_confirmed(tab, tmp_path):
    first, second = (stained(tmp_path / name, (300, 200)) for name in ("a.tif", "&amp;.tif"))
    settings = f'task = "detect"\nmpp = 2.0\nclasses = ["{MARKUP}"]'
    study = study_of(tmp_path, f"slide,case\na.tif,{MARKUP}\n&amp;.tif,b", settings)
    found = {first: objects((0, 50, 50, 0.9)), second: objects((0, 50, 50, 0.8), (0, 90, 90, 0.7))}
    predictions = write_predictions(tmp_path / "found", "detect", [MARKUP], found)
    with fewslide.view(study, predictions=predictions, port=0, browser=False) as server:
        page = tab(server.address)
        expect(page.locator("#layers")).to_contain_text(MARKUP)
        page.get_by_label("Annotations").check()
        expect(page.locator("#layers")).to_contain_text("None on this slide")
        page.keyboard.press("j")
        expect(page.locator("#caption")).to_have_text("&amp;.tif")
        page.go_back()
        expect(page.locator("#caption")).to_have_text("a.tif")
        page.keyboard.press("d")
        page.get_by_role("button", name="objects").click()
        expect(page.locator("#table .line")).to_contain_text(["&amp;.tif", MARKUP])
        assert not page.locator("img").count()
        page.keyboard.press("c")
        expect(page.locator(".find")).to_have_count(3)
        for key in "axaz":
            page.keyboard.press(key)
        expect(page.locator("#saving")).to_have_text("All marks saved")
        names = [[mark.name for mark in MarkStore.of_study(study).read(slide)] for slide in found]
        assert names == [[MARKUP], ["Rejected*"]]
