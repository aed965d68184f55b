"""Where files state the size of their pixels."""

import numpy as np
import pytest
import scanners
import tifffile
from helpers import noise
from PIL import Image

from fewslide import InputError
from fewslide.slides.slide import Slide

PICTURE = noise((64, 48))


def imagej(unit, across, down=None, **more):
    lines = ["ImageJ=1.54f", f"unit={unit}", *(f"{key}={value}" for key, value in more.items())]
    return {"resolution": (across, down or across), "resolutionunit": 1, **described("\n".join(lines))}


def described(text):
    return {"description": text.encode(), "metadata": None}


def ome(x, y, unit):
    sizes = {"PhysicalSizeX": x, "PhysicalSizeY": y, "PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit}
    return {"ome": True, "metadata": sizes}


def tags(across, down, unit):
    return {"resolution": (across, down), "resolutionunit": unit}


def tiff(folder, options):
    tifffile.imwrite(folder / "a.tif", PICTURE, photometric="rgb", **options)
    return folder / "a.tif"


@pytest.mark.parametrize(
    "options",
    [
        *(imagej(unit, 2) for unit in ("micron", "microns", "um", "\\u00B5m", "µm", "\u03bcm", "Micrometer")),
        *(imagej(*pair) for pair in (("nm", 0.002), ("mm", 2000), ("cm", 20000), ("inch", 50800))),
        imagej("um", 2, 2000, yunit="mm"),
        *(
            ome(x, x, unit)
            for x, unit in ((0.5, "\u03bcm"), (500, "nm"), (5000, "Å"), (5e-7, "m"), (5e5, "pm"))
        ),
        {"ome": True, **tags(20000, 20000, "centimeter")},
        tags(50800, 50800, "inch"),
        tags(2000, 2000, "millimeter"),
        described("Aperio Image Library v12\n900x700 [8,8 64x48] (256x256) RAW|AppMag = 20|MPP = 0,5000"),
        described("<Description><PixelSizeMicrons>0.5</PixelSizeMicrons></Description>")
        | tags(72, 72, "inch"),
        {"metadata": {"mpp": 0.5}},
        {"metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}},
        {"metadata": {"unit": "um"}, "resolution": (2, 2)},
    ],
)
def test_a_tiff_states_half_a_micron(tmp_path, options):
    assert Slide.open(tiff(tmp_path, options), assumed_mpp=3).mpp == pytest.approx(0.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(tags(dpi, dpi, "inch") for dpi in (72, 96, 300, 600, 1200, 2400)),
        tags(472.44, 472.44, "centimeter"),
        imagej("inch", 1200),
        imagej("pixel", 1),
        ome(1, 1, "pixel"),
        described("Aperio Image Library v12\n6400x4800 -> 64x48 - |MPP = 0.5"),
    ],
)
def test_a_default_is_no_resolution(tmp_path, options):
    slide = Slide.open(tiff(tmp_path, options), assumed_mpp=3)
    assert (slide.mpp, slide.reader.states_mpp) == (3, False)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp"])
@pytest.mark.parametrize(("dpi", "mpp"), [(50800, 0.5), (96, 3), (762, 3), (1200, 3), (4800, 3), (65535, 3)])
def test_a_picture_s_density_counts_only_if_it_is_a_microscope_s(tmp_path, name, dpi, mpp):
    Image.fromarray(PICTURE).save(tmp_path / name, dpi=(dpi, dpi))
    assert Slide.open(tmp_path / name, assumed_mpp=3).mpp == pytest.approx(mpp, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [lambda y: ome(1, y, "µm"), lambda y: imagej("um", 1, 1 / y), lambda y: tags(1e4, 1e4 / y, "centimeter")],
)
def test_pixels_that_are_not_square(tmp_path, options):
    assert Slide.open(tiff(tmp_path, options(1.08))).mpp ** 2 == pytest.approx(1.08)
    (tmp_path / "far").mkdir()
    path = tiff(tmp_path / "far", options(2))
    with pytest.raises(InputError, match="not square: 1 x 2 µm"):
        Slide.open(path, assumed_mpp=1)
    assert Slide.open(path, 1.5).mpp == 1.5


def test_a_scanner_s_pixels_that_are_not_square(tmp_path, monkeypatch):
    path = scanners.write_svs(tmp_path / "a.svs", np.tile(PICTURE, (4, 5, 1)))
    monkeypatch.setattr(
        "openslide.OpenSlide.properties", {"openslide.mpp-x": "0.25", "openslide.mpp-y": "0.5"}
    )
    with pytest.raises(InputError, match=r"not square: 0\.25 x 0\.5 µm"):
        Slide.open(path)
