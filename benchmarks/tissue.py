"""Tissue detection on real data: labels that it loses, its error under flaws of the glass, and its speed."""

import argparse
import csv
import time
from pathlib import Path

import cv2
import numpy as np

from fewslide.slides.slide import Slide
from fewslide.slides.tissue import OVERVIEW_MPP, OVERVIEW_SIDE, stained_pixels, tissue_pixels
from fewslide.synthetic.flaws import LIGHTING, MARKS


def overview(path, mpp):
    view = Slide.open(path, mpp).overview(OVERVIEW_MPP, OVERVIEW_SIDE)
    return view.read(view.whole), view.mpp


def lost_labels(table):
    """For the training rows: labelled pixels (class 0 aside) or box centres, and those outside each mask."""
    counts = np.zeros(3, int)
    with table.open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    for row in rows:
        picture, mpp = overview(table.parent / row["slide"], float(row["mpp"]))
        labels, size = table.parent / row["annotations"], np.array(picture.shape[1::-1])
        if labels.suffix == ".png":
            mask = cv2.imread(str(labels), cv2.IMREAD_GRAYSCALE)
            mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
            ys, xs = np.nonzero((mask > 0) & (mask < 255))
        else:
            boxes = np.array(labels.read_text().split(), float).reshape(-1, 5)
            xs, ys = np.minimum(boxes[:, 1:3] * size, size - 1).astype(int).T
        counts += len(xs), *((~find(picture, mpp)[ys, xs]).sum() for find in (tissue_pixels, stained_pixels))
    return counts


def on_wider_glass(picture, glass):
    """The picture amid more glass of its own colour, which also replaces white padding."""
    height, width = (round(0.45 * side) for side in picture.shape[:2])
    return cv2.copyMakeBorder(
        np.minimum(picture, np.uint8(glass)), height, height, width, width, cv2.BORDER_CONSTANT, value=glass
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("svs", type=Path, help="The folder of CMU-1-Small-Region and the TCGA slide.")
    parser.add_argument("tables", type=Path, nargs="*", help="Slide tables, with masks or YOLO labels.")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for table in options.tables:
        total, *lost = lost_labels(table)
        print(f"{table.parent.name}: of {total} labels, {lost[0]} lie off the tissue, {lost[1]} get no class")

    skin, _ = overview(options.svs / "CMU-1-Small-Region.svs", None)
    tumour, _ = overview(options.svs / "tcga-cr-7395-01a-01-ts1.svs", 1.0)
    small = cv2.resize(tumour, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    slides = (on_wider_glass(skin, (245, 243, 243)), 4), (on_wider_glass(small, (241, 236, 239)), 16)
    clean = [tissue_pixels(picture, mpp).sum() for picture, mpp in slides]
    print("Area over that of the clean slide: CMU-1 at 4 µm/px, and TCGA at 16 µm/px")
    for name, flaw in (LIGHTING | MARKS).items():
        areas = [tissue_pixels(flaw(picture), mpp).sum() for picture, mpp in slides]
        print(f"  {name:24}", *(f"{ratio:.2f}" for ratio in np.divide(areas, clean)))

    for picture in (skin, np.tile(tumour, (4, 4, 1))[:3072, :4096].copy()):
        for find in (tissue_pixels, stained_pixels):
            seconds = []
            for _ in range(3):
                start = time.process_time()
                find(picture, OVERVIEW_MPP)
                seconds.append(time.process_time() - start)
            print(f"{find.__name__}, {picture.shape[1]} x {picture.shape[0]} px: {min(seconds):.3f} s")


if __name__ == "__main__":
    main()
