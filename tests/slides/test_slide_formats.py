import sys

import numpy as np
import pytest
import scanners
from helpers import noise
from PIL import Image

from fewslide import InputError
from fewslide.slides.finding import slide_files
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

PICTURE = noise((320, 192))
WRITERS = {
    "a.svs": scanners.write_svs,
    "a.tiff": scanners.write_philips,
    "a.scn": scanners.write_scn,
    "a.mrxs": scanners.write_mrxs,
    "a.vsi": scanners.write_vsi,
    "a.dcm": scanners.write_dicom,
    "a.czi": scanners.write_czi,
}


def whole(slide):
    view = slide.at(slide.mpp)
    return view.read(view.whole)


def test_the_key_of_a_single_file_never_changes(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.bmp")
    assert Slide.open(tmp_path / "a.bmp", 1).key == "9d15cf066053aaf4"


@pytest.mark.parametrize("name", ["a.tiff", "a.vsi", "a.dcm"])
def test_a_padded_level_is_not_shifted(tmp_path, name):
    view = Slide.open(WRITERS[name](tmp_path / name, PICTURE), 0.5).at(1)
    assert view.level == 1
    assert np.array_equal(view.read(Window(130, 70, 30, 26)), PICTURE[140::2, 260::2])


def test_a_padded_level_of_a_plain_tiff_is_passed_over(tmp_path):
    picture = noise((2112, 2112))
    path = scanners.write_tiff(tmp_path / "a.tif", [picture, scanners.pad_to_tiles(picture[::2, ::2])], "")
    assert [level.downsample for level in Slide.open(path, 0.5).reader.levels] == [1]


def test_a_dicom_pyramid_may_step_by_three_and_share_its_folder(tmp_path):
    first = scanners.write_dicom(tmp_path / "a.dcm", PICTURE, (1, 3))
    second = scanners.write_dicom(tmp_path / "b.dcm", PICTURE[::-1])
    assert slide_files(tmp_path) == [first, second]
    slide = Slide.open(tmp_path / "a-3.dcm")
    assert slide.key == Slide.open(first).key
    assert np.array_equal(slide.at(1.5).read(Window(0, 0, 107, 64)), PICTURE[::3, ::3])


def test_a_dicom_series_of_two_scans_is_refused(tmp_path):
    for name, picture in (("a.dcm", PICTURE), ("b.dcm", PICTURE[:, :64])):
        scanners.write_dicom(tmp_path / name, picture, (1,), "1.2.3")
    with pytest.raises(InputError, match="several scans"):
        Slide.open(tmp_path / "a.dcm")


def test_unscanned_areas_are_white(tmp_path):
    slide = Slide.open(scanners.write_mrxs(tmp_path / "a.mrxs", PICTURE, missing=[(1, 1)]))
    assert slide.reader.canvas == Window(-128, -192, 640, 640)
    assert whole(slide)[64:128, 64:128].min() == 255
    scenes = Slide.open(scanners.write_czi(tmp_path / "a.czi", PICTURE, PICTURE))
    assert scenes.size == (720, 192) and whole(scenes)[:, 320:400].min() == 255


@pytest.mark.parametrize(("name", "folder"), [("a.mrxs", "b"), ("a.vsi", "_b_")])
def test_a_missing_companion_folder_is_named(tmp_path, name, folder):
    WRITERS[name](tmp_path / name, PICTURE)
    renamed = (tmp_path / name).rename((tmp_path / name).with_stem("b"))
    with pytest.raises(InputError, match=f"the folder {folder}, which holds its pixels"):
        Slide.open(renamed, 0.5)


def test_a_vsi_never_yields_its_preview(tmp_path):
    scan = scanners.write_vsi(tmp_path / "a.vsi", PICTURE)
    label = scanners.write_ets(tmp_path / "_a_/stack1/frame_t.ets", PICTURE[:64, :64])
    with pytest.raises(InputError, match=r"which scan.*stack10001.frame_t\.ets \(region 0, 320 x 192 px\)"):
        Slide.open(tmp_path / "a.vsi", 0.5)
    scan.write_bytes(scan.read_bytes()[:999])
    with pytest.raises(InputError, match=r"only 1 of its 2 \.ets files"):
        Slide.open(tmp_path / "a.vsi", 0.5)
    scan.unlink(), label.unlink()
    with pytest.raises(InputError, match=r"no \.ets file"):
        Slide.open(tmp_path / "a.vsi", 0.5)


def test_a_fluorescence_mrxs_is_refused(tmp_path):
    with pytest.raises(InputError, match="a fluorescence scan"):
        Slide.open(scanners.write_mrxs(tmp_path / "a.mrxs", PICTURE, "FLUORESCENCE"))


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    path = scanners.write_czi(tmp_path / "a.czi", PICTURE)
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    with pytest.raises(InputError, match="-m pip install 'pylibCZIrw>=6'"):
        Slide.open(path)


@pytest.mark.parametrize(
    ("name", "tile_start"),
    [("a.mrxs", b"\x89PNG"), ("a.vsi", b"\xff\x4f\xff\x51"), ("a.czi", b"\x28\xb5\x2f\xfd")],
)
def test_a_damaged_tile_is_an_error_and_spoils_no_other(tmp_path, name, tile_start):
    given = WRITERS[name](tmp_path / name, *[PICTURE] * (2 if name == "a.czi" else 1))
    path = tmp_path / "a/Data0000.dat" if name == "a.mrxs" else given
    data = path.read_bytes()
    start = data.index(tile_start, data.index(tile_start) + 1)
    path.write_bytes(data[:start] + bytes(40) + data[start + 40 :])
    slide = Slide.open(given, 0.5)
    with pytest.raises(InputError, match="cannot be read"):
        whole(slide)
    assert np.array_equal(slide.at(0.5).read(Window(0, 130, 50, 50)), PICTURE[130:180, :50])


def test_a_folder_gives_each_slide_once(tmp_path):
    slides = ["a.MRXS", "b.vms", "north/a.svs", "north/c.vsi"]
    others = [
        "a/x.jpg",
        "b-0.jpg",
        "north/_c_/stack1/frame.tif",
        "north/a.svs_mask.png",
        "._a.svs",
        ".x/d.svs",
    ]
    for name in slides + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("ImageFile=b-0.jpg\n")
    (tmp_path / "north/loop").symlink_to(tmp_path)
    (tmp_path / "a link").symlink_to(tmp_path / "north")
    assert slide_files(tmp_path) == [tmp_path / name for name in slides]
