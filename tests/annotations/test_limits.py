import json
import struct
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest
import tifffile
from drawings import asap, square
from helpers import feature, geojson, read_one
from PIL import Image
from shapely import Polygon

from fewslide import InputError

CAPPED = """
import json, resource, sys
from pathlib import Path
from fewslide.annotations.reading import read_drawing
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 100_000_000,) * 2)
folder, messages = Path(sys.argv[1]), {}
for path in folder.glob("*.*"):
    try:
        if path.suffix in (".png", ".tif"):
            view = Slide.open(path, 1).overview(1, 100)
            view.read(view.whole)
        else:
            read_drawing(path, Slide.open(folder / "fine.png", 1), [])
    except InputError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""


def png_claiming(side):
    chunks = (b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99)))
    packed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def write_tiff_claiming(path, tile, **tags):
    tifffile.imwrite(path, np.zeros((16, 16, 3), np.uint8), tile=tile, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value, dtype=4)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_files_beyond_the_limits_are_refused_within_100_mb(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "fine.png")
    for name, side in (("wide.png", 50_000), ("wider.png", 900_000), ("large.png", 30_000)):
        (tmp_path / name).write_bytes(png_claiming(side))
    write_tiff_claiming(tmp_path / "strips.tif", None, ImageWidth=99_999, ImageLength=99_999)
    write_tiff_claiming(tmp_path / "tiles.tif", (16, 16), TileWidth=65_536, TileLength=65_536)
    write_tiff_claiming(tmp_path / "tiled.tif", (16, 16), ImageWidth=2**30, ImageLength=2**30)
    with (tmp_path / "bytes.json").open("wb") as file:
        file.truncate(2_100_000_000)
    (tmp_path / "vertices.xml").write_bytes(b"<" * 50_000_001)
    (tmp_path / "deep.json").write_text("[" * 1_000_000)
    (tmp_path / "deep.geojson").write_text('{"features": [' * 101 + "{}" + "]}" * 101)
    (tmp_path / "deep.xml").write_text("<a>" * 1_000_000)
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    (tmp_path / "laughs.xml").write_text(f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e9;</a>')
    (tmp_path / "external.xml").write_text('<!DOCTYPE a [<!ENTITY e SYSTEM "deep.json">]><a>&e;</a>')
    (tmp_path / "scribble.xml").write_text(asap(("A", np.random.default_rng(0).uniform(0, 8, (9999, 2)))))
    expected = {
        **dict.fromkeys(("wide.png", "wider.png", "strips.tif"), "limit of 2,000,000,000 pixels"),
        "large.png": "does not fit in memory",
        "tiles.tif": "limit of 16384 x 16384",
        "tiled.tif": "limit is 1,000,000,000,000 pixels",
        "bytes.json": "limit of 2 GB",
        "vertices.xml": "limit of 50,000,000 vertices",
        **dict.fromkeys(("deep.json", "deep.geojson", "deep.xml"), "more than 100 levels"),
        **dict.fromkeys(("laughs.xml", "external.xml"), "entities"),
        "scribble.xml": "1000 times as long",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, check=True)
    messages = json.loads(done.stdout)
    assert messages.keys() == expected.keys()
    assert {name: text for name, text in messages.items() if expected[name] not in text} == {}


@pytest.mark.parametrize("value", ["nan", "inf", "1e300"])
def test_a_wild_coordinate_is_refused(tmp_path, value):
    (tmp_path / "a.xml").write_text(asap(("Tumor", square(0, 0, 9)), ("Tumor", [(0, 0), (value, 9), (9, 0)])))
    with pytest.raises(InputError, match="shape 2 has a coordinate"):
        read_one(tmp_path, "a.xml")


@pytest.mark.parametrize("name", ["a.geojson", "a.xml"])
def test_loading_takes_time_in_proportion_to_the_polygons(tmp_path, name):
    def seconds_each(count):
        squares = [square(n % 200, n // 200, 0.9) for n in range(count)]
        if name == "a.xml":  # Every other one is a hole in the one before it.
            holes = [("_2", square(*xy[0] + 0.1, 0.2)) for xy in squares[::2]]
            (tmp_path / name).write_text(asap(*(("Tumor", xy) for xy in squares[::2]), *holes))
        else:
            geojson(tmp_path / name, [feature(Polygon(xy), "Tumor") for xy in squares])
        start = time.process_time()
        assert read_one(tmp_path, name)[0].area.touches((198, count // 200 - 1, 199, count // 200))
        return (time.process_time() - start) / count

    assert seconds_each(10_000) < 4 * seconds_each(600)
