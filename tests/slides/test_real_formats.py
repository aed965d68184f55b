"""Every file in the folder of real formats. Sizes and counts are those of its SOURCE.md."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scanners
import shapely
from helpers import noise

from fewslide import InputError
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import polygons_of
from fewslide.slides.finding import pixel_files, slide_files
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

NO_MPP, FLUORESCENCE = "does not state its resolution", "not fluorescence"
CMU, CMU_COLOUR = (2220, 2967), (139, 89, 131)
GRID = (512, 512), (115, 115, 115)
SLIDES = {
    "svs/CMU-1-Small-Region.svs": (0.499, CMU, CMU_COLOUR),
    "svs/small.svs": (0.499, (16, 16), (238, 234, 237)),
    "svs/tcga-*": (NO_MPP, (4443, 3567), (202, 127, 167)),
    "tiff/boxes.tiff": ("352.8 µm/px", (300, 250), (94, 96, 167)),
    "tiff/*.jpeg.tiff": ("0.00499 µm/px", CMU, CMU_COLOUR),
    "tiff/*.jp2.tiff": ("0.00499 µm/px", CMU, CMU_COLOUR),
    "tiff/XYC-half-mpp.tiff": (0.5, *GRID),
    **{f"ome-tiff/XYC-{codec}.ome.tiff": (NO_MPP, *GRID) for codec in ("jpeg", "jpeg2000", "zlib")},
    "dicom/boxes/boxes_1.dcm": (0.499, (16, 16), (238, 234, 237)),
    "dicom/cmu-jpeg/*212.dcm": (0.499, CMU, CMU_COLOUR),
    "czi/RGB-8bit.czi": (1.083, (924, 624), (11, 21, 11)),
    "czi/tiles.czi": (FLUORESCENCE, None, None),
    "ndpi/*": ("fluorescence scan through the filter TRITC", None, None),
    "vsi/*.vsi": (FLUORESCENCE, None, None),
    "vsi-without-ets/*": ("the folder _Image_Mouse13_PB_H7_", None, None),
}
"""The mpp or the message; the size; the mean colour of that picture's middle 200 px, by fastslide."""

DRAWINGS = {
    "asap/CMU-1_classification.xml": {"benign area": 2, "malignant area": 2, "benign point": 1},
    "asap/CMU-1_detection.xml": {"malignant area": 22, "benign area": 1, "cell point": 1},
    "asap/CMU-1_segmentation.xml": {"benign area": 2, "malignant area": 2},
    "asap/asap-[dp]o*t.xml": {"None point": 1},
    "asap/asap-polygon.xml": {"None area": 1},
    "asap/normal_008.xml": {"background area": 3, "artifact area": 1, "tissue area": 1},
    "asap/tumor_085.xml": {"metastasis area": 50},
    "halo/multiple_holes.annotations": {"Layer 1 area": 1, "holes": 3},
    "halo/test_findholes.annotations": {"Layer 1 area": 4, "holes": 6},
    "halo/test_types.annotations": {"Layer 1 area": 5, "Layer 1 line": 4, "Layer 1 point": 1},
    "imagescope/TCGA-*": {"CaP area": 2, "None area": 2},
    "imagescope/wsitools-*": {"offset point": 1}
    | {f"{name} area": 1 for name in ("Region", "malignant", "normal", "fat", "null", "lymph", "ink")},
    "labelimg-voc/*00000.xml": {"RBC area": 19, "WBC area": 1},
    "labelimg-voc/*00001.xml": {"RBC area": 18, "WBC area": 1},
    "labelimg-voc/*00338.xml": {"RBC area": 13, "WBC area": 1},
    "labelimg-yolo/00d*.txt": {"RBC area": 11, "WBC area": 1},
    "labelimg-yolo/0254*.txt": {"RBC area": 22, "PC area": 3, "WBC area": 1},
    "labelimg-yolo/025a*.txt": {"RBC area": 20, "PC area": 3, "WBC area": 1},
    "labelimg-yolo/classes.txt": "the list of classes",
    "ndpa/*": {"Tumor area": 1, "Margin line": 1, "Review here point": 1, "Empty annotation empty": 1},
    "qupath/Single_cells.geojson": {"single_cells_demo area": 121, "circles area": 4, "None point": 3}
    | {"two_circles area": 2, "class_1 area": 1},
    "qupath/TD_01*": {"class_1 area": 3, "class_2 area": 3, "None point": 3},
    "qupath/annotated_regions*": {"None point": 3, "None area": 2},
    "qupath/bare-geometry*": {"None area": 1, "holes": 26},
    "qupath/class-fragments/*": "is not GeoJSON",
    "qupath/holed.geojson": {"None area": 1, "holes": 1},
    "qupath/qupath05.geojson": {"None area": 3},
    "qupath/v0.2-list-cells.geojson": {"Other area": 1},
    "qupath/v0.2-list-classified.json": {"Cell area": 2, "Nucleus area": 2},
    "qupath/v0.2-shapes/*line.json": {"None line": 1},
    "qupath/v0.2-shapes/*point.json": {"None point": 1},
    **{
        f"qupath/v0.2-shapes/*{tool}.json": {"None area": 1}
        for tool in ("brush", "ellipse", "polygon", "rectangle", "wand")
    },
}


@pytest.fixture(scope="module")
def formats(real_data):
    return real_data / "formats"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """For the files that come without their slide. It has an NDPI's offsets."""
    slide = Slide.open(scanners.write_svs(tmp_path_factory.mktemp("real") / "a.svs", noise((64, 64))), 0.25)
    slide.reader.properties |= {f"hamamatsu.{axis}OffsetFromSlideCentre": "0" for axis in "XY"}
    return slide


def test_no_file_is_left_out(formats):
    slides = [path for pattern in SLIDES for path in formats.glob(f"slides/{pattern}")]
    assert slide_files(formats / "slides") == sorted(slides)
    drawings = {path for pattern in [*DRAWINGS, "coco/*"] for path in formats.glob(f"annotations/{pattern}")}
    tested = {*drawings, *(path.with_suffix(".jpg") for path in drawings), formats / "SOURCE.md"}
    tested |= {file for slide in slides for file in pixel_files(slide)}
    assert {path for path in formats.rglob("*") if path.is_file()} <= tested


@pytest.mark.parametrize("pattern", SLIDES)
def test_slides(formats, pattern):
    if pattern.startswith("czi/"):
        pytest.importorskip("pylibCZIrw")
    (path,), (mpp, size, colour) = formats.glob(f"slides/{pattern}"), SLIDES[pattern]
    if isinstance(mpp, str):
        with pytest.raises(InputError, match=mpp):
            Slide.open(path)
    else:
        assert Slide.open(path).mpp == pytest.approx(mpp, abs=0.001)
    if size:
        view = Slide.open(path, 1).at(1)
        middle = Window(size[0] // 2 - 100, size[1] // 2 - 100, 200, 200).intersection(view.whole)
        assert view.size == size
        assert view.read(middle).mean(axis=(0, 1)) == pytest.approx(colour, abs=1.5)


def test_a_real_vsi_index_tells_its_overview_from_its_scans(formats, tmp_path):
    index = shutil.copy(next(formats.glob("slides/vsi-without-ets/*")), tmp_path / "a.vsi")

    def open_with(stack, columns, rows):
        """Generated pixels, on the grid of tiles that the index expects."""
        picture = np.zeros((rows * scanners.TILE, columns * scanners.TILE, 3), np.uint8)
        scanners.write_ets(tmp_path / f"_a_/stack{stack}/frame_t.ets", picture, 1, tile=4096)
        index.write_bytes(index.read_bytes() + b"\0")  # So that it is opened anew.
        return Slide.open(index)

    index.chmod(0o600)
    with pytest.raises(InputError, match="only a label or an overview"):
        open_with(1, 4, 2)
    slide = open_with(10001, 4, 4)
    assert (slide.size, slide.mpp) == ((12758, 12757), pytest.approx(0.172, abs=0.001))
    with pytest.raises(InputError, match="which scan"):
        open_with(10002, 3, 4)
    assert Slide.open(tmp_path / "_a_/stack10002/frame_t.ets").size == (12151, 12757)


def census(drawing):
    kinds = (
        f"{shape.name} {'empty' if geometry.is_empty else ('point', 'line', 'area')[dimensions]}"
        for shape in drawing.shapes
        for geometry, dimensions in [(shape.geometry, shapely.get_dimensions(shape.geometry))]
    )
    valid = drawing.geometries[shapely.is_valid(drawing.geometries)]
    return Counter(kinds) + Counter(holes=int(shapely.get_num_interior_rings(polygons_of(valid)).sum()))


@pytest.mark.parametrize("pattern", DRAWINGS)
def test_annotations(formats, stand_in, pattern):
    for path in formats.glob(f"annotations/{pattern}"):
        image = path.with_suffix(".jpg")
        slide = Slide.open(image, 0.25) if image.exists() else stand_in
        if isinstance(DRAWINGS[pattern], str):
            with pytest.raises(InputError, match=DRAWINGS[pattern]):
                read_drawing(path, slide, [])
        else:
            assert census(read_drawing(path, slide, [])) == DRAWINGS[pattern]


def test_mended_outlines_have_the_area_that_imagescope_gives_them(formats, stand_in):
    drawing = read_drawing(next(formats.glob("annotations/imagescope/TCGA-*")), stand_in, [])
    areas = [shapely.area(polygons_of(geometry)).sum() for geometry in drawing.geometries]
    assert areas == pytest.approx([29046449.6, 641099844.1, 3853031.2, 8308723.7], rel=0.01)


def test_coco(formats, stand_in):
    sizes = {"terrain1.jpg": (2048, 1365), "terrain2.png": (1024, 682), "terrain3.png": (2986, 1680)}
    slides = [
        replace(stand_in, path=stand_in.path.with_name(name), size=size) for name, size in sizes.items()
    ]
    drawings = [read_drawing(next(formats.glob("annotations/coco/*")), slide, []) for slide in slides]
    assert sum(map(census, drawings), Counter()) == {"human area": 17, "car area": 5}
    assert drawings[2].shapes[0].geometry.bounds == (705, 1446, 835, 1679)
