"""What every slide format must do. A format inherits these tests by being in SLIDE_FORMATS."""

import shutil

import numpy as np
import pytest
import scanners
from helpers import noise, pyramid
from PIL import Image

from fewslide import InputError
from fewslide.slides.finding import slide_files
from fewslide.slides.formats import SLIDE_FORMATS, format_of
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

PICTURE = noise((320, 192))


def write_png(path, picture):
    Image.fromarray(picture).save(path)
    return path


EXAMPLES = {
    "flat": {"a.png": write_png},
    "tiff": {
        "a.tif": lambda path, picture: pyramid(path, picture, 0.5).path,
        "a.tiff": scanners.write_philips,
    },
    "openslide": {"a.svs": scanners.write_svs, "a.scn": scanners.write_scn, "a.mrxs": scanners.write_mrxs},
    "dicom": {"a.dcm": scanners.write_dicom},
    "czi": {"a.czi": scanners.write_czi},
    "vsi": {"a.vsi": scanners.write_vsi},
}
"""For each format, file names and what writes a picture there at 0.5 µm/px. It returns the path to open."""
WITHOUT_RESOLUTION = {"a.png", "a.vsi"}


@pytest.fixture(
    params=[(kind, name) for kind in SLIDE_FORMATS for name in EXAMPLES.get(kind, ["no example"])],
    ids="-".join,
)
def write(request, tmp_path):
    """Writes a picture into a new folder, and opens it."""
    kind, name = request.param
    if kind not in EXAMPLES:
        pytest.fail(f"The slide format {kind!r} has no example. Add a writer to EXAMPLES in {__file__}.")
    assert format_of(tmp_path / name.upper()) is SLIDE_FORMATS[kind]

    def written(folder, picture):
        (tmp_path / folder).mkdir()
        path = EXAMPLES[kind][name](tmp_path / folder / name, picture)
        return Slide.open(path, 0.5 if name in WITHOUT_RESOLUTION else None)

    return written


def test_it_gives_its_size_resolution_and_pixels(write):
    slide = write("Zürich 病理", PICTURE)
    assert (slide.size, slide.mpp) == ((320, 192), pytest.approx(0.5))
    assert slide.is_flat == (slide.path.suffix == ".png")
    view = slide.at(slide.mpp)
    assert np.array_equal(view.read(view.whole), PICTURE)
    assert np.array_equal(view.read(Window(50, 60, 90, 70)), PICTURE[60:130, 50:140])


def test_it_is_white_beyond_its_edge(write):
    assert write("a", PICTURE).reader.read(0, Window(310, 180, 20, 20))[12:, 10:].min() == 255


def test_a_folder_lists_it_once(write, tmp_path):
    write("Zürich 病理", PICTURE)
    (found,) = slide_files(tmp_path)
    assert found.with_suffix("") == tmp_path / "Zürich 病理/a"


def test_its_key_follows_its_pixels_and_not_its_place(write, tmp_path):
    slide = write("here", PICTURE)
    assert write("other", noise((320, 192), 1)).key != slide.key
    moved = shutil.copytree(tmp_path / "here", tmp_path / "moved")
    assert Slide.open(moved / slide.path.relative_to(tmp_path / "here"), 0.5).key == slide.key


def test_a_file_of_other_content_is_named(write, tmp_path):
    path = write("sound", PICTURE).path
    folder = shutil.copytree(tmp_path / "sound", tmp_path / "spoilt")
    for file in filter(lambda file: file.is_file(), folder.rglob("*")):
        file.write_bytes(b"no slide" * 99)
    with pytest.raises(InputError, match=path.name):
        Slide.open(folder / path.relative_to(tmp_path / "sound"), 0.5)


def test_no_two_formats_claim_a_suffix():
    suffixes = [suffix for each in SLIDE_FORMATS.values() for suffix in (*each.suffixes, *each.part_suffixes)]
    assert len(suffixes) == len(set(suffixes)) and all(suffix == suffix.lower() for suffix in suffixes)
