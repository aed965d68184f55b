"""The ways in which a file may store a picture's colours, and damage that decoders pass over."""

import errno
import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import noise
from PIL import Image

from fewslide import InputError
from fewslide.slides.damage import DamagedSlideError, WatchedSlide
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

PICTURE = noise((160, 128)) + np.uint8(50)
PLANES = PICTURE.transpose(2, 0, 1)
GREY = {"photometric": "minisblack"}


def whole(path, mpp=1):
    view = Slide.open(path, 1).at(mpp)
    return view.read(view.whole)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.png", "a.jp2", "strips.tif", "tiles.tif", "planes.tif"])
def test_16_bits_have_one_scale(tmp_path, name, bits):
    picture = PICTURE.copy()
    picture[:32, :32] //= 8
    deep, path = np.round(picture * ((2**bits - 1) / 255)).astype(np.uint16), tmp_path / name
    if name == "planes.tif":
        tifffile.imwrite(path, deep.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    elif name.endswith("tif"):
        tifffile.imwrite(path, deep, photometric="rgb", tile=(32, 32) if name == "tiles.tif" else None)
    else:
        path.write_bytes((imagecodecs.png_encode if name == "a.png" else imagecodecs.jpeg2k_encode)(deep))
    assert np.array_equal(whole(path), picture)


@pytest.mark.parametrize(
    ("planes", "options"),
    [
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, **GREY}),
        (PLANES[::-1], {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list("BGR")}}, **GREY}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}),
        (PLANES, {"imagej": True, "metadata": {"axes": "ZYX", "Labels": ["Red", "Green", "Blue"]}}),
        (PLANES, {"planarconfig": "separate", "tile": (32, 32), **GREY}),
        (PLANES, {"metadata": None, "compression": "lzw", "rowsperstrip": 9, **GREY}),
        (PICTURE, {"planarconfig": "contig", **GREY}),
    ],
)
def test_rgb_as_three_planes(tmp_path, planes, options):
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    assert np.array_equal(whole(tmp_path / "a.tif"), PICTURE)


def test_dense_tissue_without_glass_is_no_fluorescence(tmp_path):
    dense = (PICTURE[..., :1] * np.array([0.7, 0.2, 0.8])).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", dense.transpose(2, 0, 1), **GREY)
    assert np.array_equal(whole(tmp_path / "a.tif"), dense)


def test_a_pyramid_of_three_planes(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(PLANES, subifds=1, tile=(32, 32), metadata={"axes": "CYX"}, **GREY)
        writer.write(PLANES[:, ::2, ::2], subfiletype=1, tile=(32, 32), **GREY)
    assert np.array_equal(whole(tmp_path / "a.ome.tif"), PICTURE)
    assert np.array_equal(whole(tmp_path / "a.ome.tif", 2), PICTURE[::2, ::2])


@pytest.mark.parametrize(
    ("planes", "metadata"),
    [
        (np.where(PLANES > 230, PLANES, 9), {"axes": "CYX"}),
        (np.where(PLANES > 230, PLANES * np.uint16(16), 100), {"axes": "CYX"}),
        (PLANES, {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD3", "CK"]}}),
        (PLANES, {"axes": "ZYX"}),
        (PLANES[0], {"axes": "YX"}),
    ],
)
def test_fluorescence_and_stacks_are_refused(tmp_path, planes, metadata):
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, metadata=metadata, **GREY)
    with pytest.raises(InputError, match="not fluorescence or stacks"):
        Slide.open(tmp_path / "a.ome.tif", 1)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.jpg", mode) for mode in ("RGB", "L", "CMYK")),
        *(("a.tif", mode) for mode in ("P", "CMYK", "RGBA")),
        *((name, "RGB") for name in ("a.webp", "a.jp2", "a.bmp")),
        ("a.png", "P"),
    ],
)
def test_other_kinds_of_picture(tmp_path, name, mode):
    Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(whole(tmp_path / name), image.convert("RGB"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_picture_with_a_rotation_tag_is_read_as_it_is_stored(tmp_path, name, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    picture = np.full((32, 64, 3), 250, np.uint8)
    picture[:16, :16] = 0
    Image.fromarray(picture).save(tmp_path / name, exif=tags)
    assert Slide.open(tmp_path / name, 1).reader.has_rotation_tag == (orientation != 1)
    assert np.array_equal(whole(tmp_path / name) > 128, picture > 128)


@pytest.mark.parametrize("lost", [(0.35, 0.65), (0.5, 0.53), (0.7, 1)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {}),
        ("a.jpg", {"progressive": True}),
        ("a.jpg", {"restart_marker_rows": 1}),
        ("a.png", {}),
        ("a.bmp", {}),
        *(("a.tif", {"compression": kind}) for kind in (None, "jpeg", "lzw", "zlib", "packbits")),
    ],
)
def test_zeroed_bytes_are_refused(tmp_path, name, options, lost):
    path = tmp_path / name
    if name == "a.tif":
        tifffile.imwrite(path, PICTURE, **options)
    else:
        Image.fromarray(PICTURE).save(path, **options)
    assert whole(path).shape == PICTURE.shape
    data = bytearray(path.read_bytes())
    start, stop = (int(share * len(data)) for share in lost)
    data[start:stop] = bytes(stop - start)
    path.with_stem("b").write_bytes(data)
    with pytest.raises(InputError, match=r"b\.\w+ cannot be read.*damaged"):
        whole(path.with_stem("b"))


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib", "zstd"])
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 9}, {"tile": (48, 48)}])
def test_a_tiff_that_ends_early_is_refused(tmp_path, compression, layout):
    tifffile.imwrite(path := tmp_path / "a.tif", PICTURE, compression=compression, **layout)
    assert np.array_equal(whole(path), PICTURE)
    path.with_stem("b").write_bytes(path.read_bytes()[:-999])
    with pytest.raises(InputError, match=r"b\.tif cannot be read.*damaged"):
        whole(path.with_stem("b"))


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib", "zstd"])
@pytest.mark.parametrize(
    ("layout", "tag"), [({"rowsperstrip": 9}, "StripByteCounts"), ({"tile": (48, 48)}, "TileByteCounts")]
)
def test_a_short_strip_or_tile_is_refused(tmp_path, compression, layout, tag):
    tifffile.imwrite(path := tmp_path / "a.tif", PICTURE, compression=compression, **layout)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        first, *others = tiff.pages.first.databytecounts
        tiff.pages.first.tags[tag].overwrite((first // 2, *others))
    with pytest.raises(InputError, match=r"a\.tif cannot be read.*damaged"):
        whole(path)


@pytest.mark.parametrize("degrees", [0, 1, 30])
def test_black_margins_are_no_damage(tmp_path, degrees):
    framed = np.pad(Image.fromarray(PICTURE).rotate(degrees, expand=True), ((9, 9), (0, 0), (0, 0)))
    tifffile.imwrite(tmp_path / "a.tif", framed)
    assert np.array_equal(whole(tmp_path / "a.tif"), framed)


@pytest.mark.parametrize("mishap", ["vanishes", "changes"])
def test_a_watched_slide_says_that_it_is_gone(tmp_path, mishap):
    Image.fromarray(PICTURE).save(path := tmp_path / "a.png")
    slide = WatchedSlide.open(path, 1)
    view = slide.at(1)
    os.utime(path, (0, 0))
    assert np.array_equal(view.read(view.whole), PICTURE)
    path.unlink()
    if mishap == "changes":
        Image.fromarray(PICTURE[::-1]).save(path)
    for touch in (lambda: slide.reader, lambda: slide.at(2), lambda: view.read(Window(0, 0, 9, 9))):
        with pytest.raises(DamagedSlideError, match=r"^(there is no file|a\.png changed)") as raised:
            touch()
        assert raised.value.slide == slide


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        ValueError("Insufficient memory (case 4)"),
    ],
)
def test_a_lack_of_memory_is_no_damage(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    Image.fromarray(PICTURE).save(tmp_path / "a.jpg")
    view = WatchedSlide.open(tmp_path / "a.jpg", 1).at(1)
    monkeypatch.setattr("simplejpeg.decode_jpeg", fail)
    with pytest.raises(MemoryError, match=r"a\.jpg does not fit in memory"):
        view.read(view.whole)
