"""Small files in scanners' formats, written from the formats' public descriptions. All have 0.5 µm/px."""

import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile

TILE = 64


def tiles_of(picture):
    """Each tile's column, row and pixels, padded with black."""
    padded = pad_to_tiles(picture)
    for row, column in np.ndindex(padded.shape[0] // TILE, padded.shape[1] // TILE):
        yield column, row, np.ascontiguousarray(padded[row * TILE :, column * TILE :][:TILE, :TILE])


def pad_to_tiles(picture):
    return np.pad(picture, ((0, -picture.shape[0] % TILE), (0, -picture.shape[1] % TILE), (0, 0)))


def write_tiff(path, levels, description, **options):
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for index, level in enumerate(levels):
            role = {"subfiletype": 1} if index else {"description": description}
            writer.write(level, tile=(TILE, TILE), compression="zlib", metadata=None, **role, **options)
    return path


def write_svs(path, picture):
    return write_tiff(path, [picture], "Aperio Image Library v1\n|MPP = 0.5")


def write_philips(path, picture):
    """Levels are padded to whole tiles, so their sizes do not give their scale."""

    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def array(name, kind, items):
        objects = "".join(f'<DataObject ObjectType="{kind}">{item}</DataObject>' for item in items)
        return attribute(name, f"<Array>{objects}</Array>")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{mm}" "{mm}"') for mm in (0.0005, 0.001)]
    levels = array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [image])
    description = f'<DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    return write_tiff(
        path, map(pad_to_tiles, (picture, picture[::2, ::2])), description, software="Philips DP"
    )


def write_scn(path, picture):
    """The scan starts at (128, 192) on a canvas of 800 x 800 px."""

    def image(page, size, extent, offset):
        return f"""<image><creationDate>2020</creationDate><device model="a" version="1"/>
        <pixels><dimension sizeX="{size[0]}" sizeY="{size[1]}" r="0" ifd="{page}"/></pixels>
        <view sizeX="{extent[0] * 500}" sizeY="{extent[1] * 500}"
              offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
        <numericalAperture>1</numericalAperture><illuminationSource>brightfield</illuminationSource>
        </illuminationSettings></scanSettings></image>"""

    size = picture.shape[1::-1]
    description = f"""<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="400000" sizeY="400000"><barcode>YQ==</barcode>
    {image(1, (64, 64), (800, 800), (0, 0))}{image(0, size, size, (128, 192))}</collection></scn>"""
    pages = [picture, picture[:64, :64]]
    return write_tiff(path, pages, description, resolution=(2e4, 2e4), resolutionunit="centimeter")


def write_mrxs(path, picture, kind="BRIGHTFIELD", missing=()):
    """The scan starts 2 tiles from the left of a canvas of 10 x 10, and 3 from its top."""
    folder = path.with_suffix("")
    folder.mkdir()
    path.write_bytes(b"the same thumbnail")
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_VERSION=01.03\nSLIDE_ID=a\nSLIDE_TYPE=SLIDE_TYPE_{kind}\nIMAGENUMBER_X=10\n"
        "IMAGENUMBER_Y=10\nOBJECTIVE_MAGNIFICATION=20\n[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=0\n"
        "INDEXFILE=Index.dat\nHIER_0_NAME=Slide zoom level\nHIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=L\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n[L]\nIMAGE_CONCAT_FACTOR=0\nOVERLAP_X=0\nOVERLAP_Y=0\n"
        "MICROMETER_PER_PIXEL_X=0.5\nMICROMETER_PER_PIXEL_Y=0.5\nIMAGE_FILL_COLOR_BGR=16777215\n"
        f"DIGITIZER_WIDTH={TILE}\nDIGITIZER_HEIGHT={TILE}\nIMAGE_FORMAT=PNG\n"
    )
    data = records = b""
    for column, row, tile in tiles_of(picture):
        if (column, row) not in missing:
            encoded = imagecodecs.png_encode(tile)
            records += struct.pack("<4i", (row + 3) * 10 + column + 2, len(data), len(encoded), 0)
            data += encoded
    (folder / "Data0000.dat").write_bytes(data)
    pointers = struct.pack("<7i", 14, 0, 18, 0, 26, len(records) // 16, 0)
    (folder / "Index.dat").write_bytes(b"01.02a" + pointers + records)
    return path


def write_ets(path, picture, levels=2, tile=TILE):
    """`tile` is the size that the file states."""
    data = records = b""
    for level in range(levels):
        for column, row, pixels in tiles_of(picture[:: 2**level, :: 2**level]):
            encoded = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, numthreads=1)
            records += struct.pack("<5iq2i", 4, column, row, 0, level, 292 + len(data), len(encoded), 0)
            data += encoded
    head = struct.pack("<4s3iq2iqi", b"SIS", 64, 3, 4, 64, 228, 0, 292 + len(data), len(records) // 36)
    pixels = struct.pack("<4s9i", b"ETS", 196614, 2, 3, 4, 3, 100, tile, tile, 1).ljust(108, b"\0")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(head.ljust(64, b"\0") + (pixels + b"\xff" * 3).ljust(228, b"\0") + data + records)
    return path


def write_vsi(path, picture):
    """The index states no resolution, so the scan is given by its .ets file."""
    pytest.importorskip("fastslide")
    tifffile.imwrite(path, np.zeros((20, 30, 3), np.uint8))
    return write_ets(path.parent / f"_{path.stem}_/stack10001/frame_t.ets", picture)


def write_dicom(path, picture, factors=(1, 2), series=None):
    """A file for each level, padded as Philips does. The first is at `path`."""
    series = series or pydicom.uid.generate_uid()
    for factor in factors:
        level = pad_to_tiles(picture[::factor, ::factor])
        tiles = [tile.tobytes() for _, _, tile in tiles_of(level)]
        measures, shared, light, file = (pydicom.Dataset() for _ in range(4))
        measures.update({"PixelSpacing": [0.0005 * factor] * 2, "SliceThickness": 1})
        shared.PixelMeasuresSequence, light.OpticalPathIdentifier = [measures], "1"
        file.update(
            {
                "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
                "SOPInstanceUID": pydicom.uid.generate_uid(),
                **dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"), series),
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                **{"Rows": TILE, "Columns": TILE, "NumberOfFrames": len(tiles), "SamplesPerPixel": 3},
                **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0},
                **{"PhotometricInterpretation": "RGB", "PlanarConfiguration": 0},
                **{"TotalPixelMatrixColumns": level.shape[1], "TotalPixelMatrixRows": level.shape[0]},
                **{"SharedFunctionalGroupsSequence": [shared], "OpticalPathSequence": [light]},
                **dict.fromkeys(("ImagedVolumeWidth", "ImagedVolumeHeight", "ImagedVolumeDepth"), 1),
                "PixelData": b"".join(tiles),
            }
        )
        file.ensure_file_meta()
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        file.save_as(path.with_stem(path.stem + f"-{factor}" * (factor > 1)), enforce_file_format=True)
    return path


def write_czi(path, *scenes):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path), compression_options="zstd0:ExplicitLevel=1") as writer:
        for index, picture in enumerate(scenes):
            writer.write(picture[..., ::-1].copy(), location=(400 * index - 50, 10), scene=index)
        writer.write_metadata(scale_x=0.5e-6, scale_y=0.5e-6)
    return path
