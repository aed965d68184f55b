import shutil

import numpy as np
import pytest
import tifffile
from helpers import noise, pyramid
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewslide import InputError
from fewslide.slides.formats.openslide import OpenSlideReader
from fewslide.slides.grid import Window, cover, whole_tiles
from fewslide.slides.slide import Slide


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([64, 256]), st.sampled_from([0, 32]))
def test_grids_cover_every_pixel(width, height, side, overlap):
    for grid in (cover, whole_tiles):
        seen = np.zeros((height, width), int)
        for window in grid((width, height), side, overlap):
            seen[window.y : window.bottom, window.x : window.right] += 1
        assert seen.min() == 1


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    picture = noise((900, 700))
    return pyramid(tmp_path_factory.mktemp("slide") / "a.tif", picture, mpp=0.5), picture


@given(st.integers(-200, 1000), st.integers(-200, 800), st.integers(1, 600), st.integers(1, 600))
def test_reads_are_exact_and_white_outside(noisy, x, y, width, height):
    slide, picture = noisy
    padded = np.pad(picture, ((200, 800), (200, 800), (0, 0)), constant_values=255)
    expected = padded[y + 200 :, x + 200 :][:height, :width]
    view, window = slide.at(0.5), Window(x, y, width, height)
    assert np.array_equal(view.read(window), expected)
    assert np.array_equal(view.read_cached(window), expected)


@pytest.mark.parametrize("mpp", [0.3, 0.7, 1.0, 1.5, 2.6])
def test_a_part_agrees_with_the_whole(noisy, mpp):
    view, window = noisy[0].at(mpp), Window(41, 37, 60, 50)
    difference = view.read(window).astype(int) - view.read(view.whole)[window.slices_in(view.whole)]
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize(("mpp", "level"), [(0.5, 0), (0.9, 0), (0.995, 1), (2.0, 2), (7.0, 2)])
def test_the_coarsest_level_that_is_fine_enough_is_read(noisy, mpp, level):
    view = noisy[0].at(mpp)
    assert view.level == level
    assert view.mpp == pytest.approx(mpp, rel=0.02)


def test_openslide_and_tifffile_agree_at_a_coarse_level(noisy):
    slide, window = noisy[0], Window(150, 120, 60, 40)
    assert np.array_equal(OpenSlideReader(slide.path).read(2, window), slide.reader.read(2, window))


def test_the_level0_frame_starts_at_the_scanned_bounds(noisy, monkeypatch):
    slide, picture = noisy
    bounds = {
        f"openslide.bounds-{key}": str(v)
        for key, v in {"x": 100, "y": 40, "width": 500, "height": 300}.items()
    }
    monkeypatch.setattr("openslide.OpenSlide.properties", bounds)
    reader = OpenSlideReader(slide.path)
    assert reader.levels[0].size == (500, 300)
    assert np.array_equal(reader.read(0, Window(0, 0, 8, 8)), picture[40:48, 100:108])


def test_a_moved_slide_keeps_its_key(noisy, tmp_path):
    assert Slide.open(shutil.copy(noisy[0].path, tmp_path / "b.tif")).key == noisy[0].key
    assert pyramid(tmp_path / "c.tif", noise((900, 700), 1)).key != noisy[0].key


def test_a_large_flat_image_is_decoded_once(tmp_path, monkeypatch):
    picture = noise((300, 600))
    Image.fromarray(picture).save(tmp_path / "a.png")
    monkeypatch.setattr("fewslide.slides.decoded.MEMORY_BYTES", 1000)
    view = Slide.open(tmp_path / "a.png", 1).at(1)
    assert np.array_equal(view.read(view.whole), picture)
    monkeypatch.delattr(Image, "open")
    assert np.array_equal(view.read(Window(9, 7, 5, 5)), picture[7:12, 9:14])


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert Slide.open(tmp_path / "a.png", 1).at(1).read(Window(0, 0, 8, 8)).min() == 255


@pytest.mark.parametrize(
    "layout",
    [
        {"rowsperstrip": 16},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "tile": (32, 16)},
        {"ome": True, "tile": (32, 32)},
    ],
)
def test_tiff_layouts(tmp_path, layout):
    picture = noise((70, 50))
    stored = picture.transpose(2, 0, 1) if "planarconfig" in layout else picture
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **layout)
    assert np.array_equal(Slide.open(tmp_path / "a.tif", 1).at(1).read(Window(0, 0, 70, 50)), picture)


def test_the_scan_of_an_ome_tiff_is_read_and_not_its_label(tmp_path):
    def write(*sizes):
        with tifffile.TiffWriter(tmp_path / f"{len(sizes)}.ome.tif") as writer:
            for size, mpp in zip(sizes, (9, 0.5, 0.5), strict=False):
                writer.write(noise(size), photometric="rgb", metadata={"PhysicalSizeX": mpp})
        return tmp_path / f"{len(sizes)}.ome.tif"

    slide = Slide.open(write((40, 40), (300, 200)))
    assert (slide.size, slide.mpp) == ((300, 200), 0.5)
    with pytest.raises(InputError, match="several scans"):
        Slide.open(write((40, 40), (300, 200), (300, 200)))


def test_bad_files_are_named(noisy, tmp_path):
    (tmp_path / "junk.svs").write_text("junk")
    with pytest.raises(InputError, match=r"junk\.svs cannot be read"):
        Slide.open(tmp_path / "junk.svs")
    tifffile.imwrite(tmp_path / "dapi.tif", np.zeros((2, 8, 8), np.uint16))
    with pytest.raises(InputError, match="fluorescence"):
        Slide.open(tmp_path / "dapi.tif", 1)
    (tmp_path / "cut.tif").write_bytes(noisy[0].path.read_bytes()[:500_000])
    view = Slide.open(tmp_path / "cut.tif").at(0.5)
    with pytest.raises(InputError, match=r"cut\.tif cannot be read"):
        view.read(view.whole)
