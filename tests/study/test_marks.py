"""The marks folder: nothing in it is lost, and the user's own files stay as they are."""

import errno
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import shapely

from fewslide.annotations.marks import Mark
from fewslide.errors import InputError
from fewslide.slides.slide import Slide
from fewslide.study.config import given_settings
from fewslide.study.marks import SETTINGS, MarkStore

SLIDE = Slide(Path("a/scan.tiff"), (1000, 800), 0.5, "0123456789abcdef")
LINE = shapely.LineString([(10, 10), (60, 40.25)])


def mark(name="Tumor", geometry=LINE, width_px=8.0):
    return Mark(str(uuid.uuid4()), name, geometry, width_px)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.toml").write_text('classes = ["Tumor", "Stroma"]\nmpp = 2.0\n')
    return tmp_path / "study.toml"


@pytest.fixture
def store(study):
    return MarkStore.of_study(study)


def test_marks_come_back_in_order_and_changes_can_be_repeated(store):
    assert store.read(SLIDE) == store.change(SLIDE, remove=["x"]) == [] and not store.folder.exists()
    marks = [mark(), mark("Stroma", shapely.Point(5, 5)), mark("Rejected*", shapely.box(1, 1, 9, 9), None)]
    saved = store.change(SLIDE, marks)
    assert saved[:2] == marks[:2] and saved[2].geometry.equals(marks[2].geometry)
    assert store.change(SLIDE, marks[:1]) == store.read(SLIDE) == saved
    assert store.change(SLIDE, remove=[marks[0].id]) == store.change(SLIDE, remove=[marks[0].id]) == saved[1:]
    assert [round(each.area.area) for each in saved[1:]] == [49, 64]


def test_a_file_follows_the_content_of_its_slide(store):
    saved = store.change(SLIDE, [mark()])
    assert store.read(replace(SLIDE, path=Path("moved/renamed.tiff"))) == saved
    assert store.read(replace(SLIDE, key="f" * 16)) == []


@pytest.mark.parametrize(
    "faulty",
    [
        replace(mark(), id="7"),
        mark(" "),
        mark(width_px=float("nan")),
        mark(width_px=0),
        mark(width_px=1e6),
        mark(geometry=shapely.Point(float("inf"), 0)),
        mark(geometry=shapely.Point(2000, 0)),
        mark(geometry=shapely.box(1, 1, 1, 9)),
        mark(geometry=shapely.LineString([(0, 0), (900, 0)]).segmentize(0.02)),
    ],
)
def test_a_faulty_mark_is_refused(store, faulty):
    with pytest.raises(InputError):
        store.change(SLIDE, [mark(), faulty])
    assert store.read(SLIDE) == []


def test_an_export_from_qupath_keeps_its_objects_and_the_order_and_widths_of_ours(store):
    ours = store.change(SLIDE, [mark(), mark("Stroma", width_px=3)])
    first, second = json.loads(store.path(SLIDE).read_text())["features"]
    del second["properties"]["measurements"]
    line = {
        "type": "Feature",
        "geometry": first["geometry"],
        "properties": {"classification": {"name": "tumor"}},
    }
    ruler = line | {"properties": {"name": "margin", "isLocked": True}}
    store.path(SLIDE).write_text(json.dumps([line, second, ruler, first]))
    *same, theirs = store.read(SLIDE)
    assert same == ours and (theirs.name, theirs.width_px) == ("Tumor", 40)
    assert store.change(SLIDE, [new := mark()]) == [*ours, theirs, new]
    assert store.change(SLIDE, remove=[theirs.id]) == [*ours, new]
    kept = json.loads(store.path(SLIDE).read_text())["features"][2]
    assert kept["properties"].items() >= ruler["properties"].items()


@pytest.mark.parametrize("text", ["", '{"features": [', "{}", '"features"', '[{"geometry": 1}]'])
def test_a_damaged_file_is_never_overwritten(store, text):
    store.change(SLIDE, [mark()])
    store.path(SLIDE).write_text(text)
    with pytest.raises(InputError, match=r"scan\.0123456789abcdef\.geojson.*left as it is"):
        store.change(SLIDE, [mark()])
    assert store.path(SLIDE).read_text() == text


def test_a_full_disk_leaves_the_file_whole(store, monkeypatch):
    saved = store.change(SLIDE, [mark()])

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        store.change(SLIDE, [mark()])
    assert store.read(SLIDE) == saved and not list(store.folder.glob(".partial*"))


PAINTER = """
import sys, uuid, shapely
from pathlib import Path
from fewslide.annotations.marks import Mark
from fewslide.slides.slide import Slide
from fewslide.study.marks import MarkStore
store, slide = MarkStore(Path(sys.argv[1])), Slide(Path("scan.tiff"), (1000, 800), 0.5, sys.argv[2])
for line in sys.stdin:
    store.change(slide, [Mark(line.strip(), "Tumor", shapely.Point(5, 5), 4)])
    print(line.strip(), flush=True)
"""


def test_no_mark_is_lost_between_threads_and_a_process_that_is_killed(store):
    ours, theirs = [mark() for _ in range(8)], [f"{uuid.uuid4()}\n" for _ in range(60)]
    command = [sys.executable, "-c", PAINTER, store.folder, SLIDE.key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as painter:
        painter.stdin.writelines(theirs)
        painter.stdin.flush()
        confirmed = [painter.stdout.readline().strip()]
        with ThreadPoolExecutor(4) as pool:
            saving = pool.map(lambda each: store.change(SLIDE, [each]), ours)
            confirmed += [painter.stdout.readline().strip() for _ in range(10)]
            painter.kill()
            list(saving)
        confirmed += painter.stdout.read().split()
    assert {each.id for each in store.change(SLIDE, [mark()])} > {*confirmed, *(each.id for each in ours)}


def test_added_settings_come_after_the_study_s_own(study, store):
    before = study.read_text()
    assert store.add_class("  Nécrose <b> ") == "Nécrose <b>"
    store.add_class("Fat")
    store.set_up("segment", 1.0)
    classes = ["Tumor", "Stroma", "Nécrose <b>", "Fat"]
    assert given_settings(study, None) == {"task": "segment", "mpp": 2.0, "classes": classes}
    assert study.read_text() == before

    store.change(SLIDE, [mark("Fat"), mark("Nécrose <b>")])
    study.write_text('classes = ["Dead", "FAT"]\n[aliases]\n"Nécrose <b>" = "Dead"')
    assert given_settings(study, None)["classes"] == ["Dead", "FAT"]
    assert [each.name for each in MarkStore.of_study(study).read(SLIDE)] == ["FAT", "Dead"]


@pytest.mark.parametrize("name", ["", " _", "tumor", "x" * 101, "Rejected*", "Region*", "ROI"])
def test_a_class_name_is_refused(store, name):
    with pytest.raises(InputError):
        store.add_class(name)
    assert store.settings() == {}


def test_damaged_settings_are_never_overwritten(study, store):
    store.add_class("Fat")
    (store.folder / SETTINGS).write_text('{"classes": "Fat"}')
    with pytest.raises(InputError, match=f"{SETTINGS} is damaged"):
        store.add_class("Muscle")


def test_the_folder_lies_beside_the_study_unless_it_is_named(study, tmp_path):
    assert MarkStore.of_study(tmp_path / "new.toml").folder == tmp_path / "new.marks"
    study.write_text('marks = "ours"')
    assert MarkStore.of_study(tmp_path).folder == tmp_path / "ours"
