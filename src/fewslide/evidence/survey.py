"""Sampling a fixed number of a cohort's regions, and encoding them with a frozen encoder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from fewslide.cohort.cohort import Cohort, slide_key
from fewslide.evidence.coverage import Region
from fewslide.methods.auto.pool import sample_windows
from fewslide.models.device import Device, on_cpu
from fewslide.models.encoders import Encoder
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.progress import track
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.tissue import find_tissue
from fewslide.stages.cache import Stages
from fewslide.study.study import Study
from fewslide.study.table import Row

SIDE = 896
"""A region's side, in working pixels."""
REDUCTION = 2
"""Regions are encoded at half the working resolution, which costs a quarter and chose better cases."""
GRID = 2
REGIONS_OF_CASE, FEWEST_REGIONS, MOST_REGIONS = 8, 600, 2400


def survey(study: Study, cohort: Cohort, stages: Stages) -> tuple[list[Region], list[Region]]:
    """Return encoded regions of the unannotated cases, and of the annotated areas."""
    settings = study.settings
    encoder = Encoder.find(settings.encoder, settings.network.pretrained, study.folder)
    features, device = Frozen(PatchFeatures, encoder, settings.device), Device.choose(settings.device)
    annotated = {sample.row: sample for sample in cohort.annotated}
    done = {row.case for row in annotated}

    @torch.inference_mode()
    def encode(row: Row, windows: Sequence[Window], area: Raster, folder: Path) -> None:
        view, found = row.slide.at(settings.mpp), {}
        for index, window in enumerate(windows):
            image = functional.avg_pool2d(device.images(view.read(window)[None]), REDUCTION, ceil_mode=True)
            rows, columns = (max(round(GRID * side / SIDE), 1) for side in (window.height, window.width))
            with device.autocast():
                vectors = (
                    functional.adaptive_avg_pool2d(features()(image[0]), (rows, columns)).flatten(1).T.cpu()
                )
            inside = torch.from_numpy(area.read(view.scale, window) != UNLABELLED).float()
            shares = functional.adaptive_avg_pool2d(inside[None], (rows, columns)).flatten()
            found[str(index)] = vectors[shares >= shares.max() / 2]
        save_file(on_cpu(found), folder / "vectors.safetensors")

    def regions(rows: Sequence[Row], area_of: Callable[[Row], Raster]) -> list[Region]:
        budget = min(max(REGIONS_OF_CASE * len({row.case for row in rows}), FEWEST_REGIONS), MOST_REGIONS)
        pool = sample_windows(rows, area_of, settings, (SIDE, 0), budget)
        found = []
        for row, windows in track(list(pool.items()), "Encoding regions"):
            inputs = {
                "slide": slide_key(row),
                "mpp": settings.mpp,
                "windows": windows,
                "encoder": encoder.identity,
            }
            inputs["area"] = annotated[row].key if row in annotated else settings.tissue
            stage = stages.run("survey", inputs, partial(encode, row, windows, area_of(row)), version=2)
            vectors = load_file(stage.folder / "vectors.safetensors")
            found += [Region(row, window, vectors[str(index)]) for index, window in enumerate(windows)]
        return found

    fresh = [row for row in cohort.unannotated if row.case not in done]
    return (
        regions(fresh, lambda row: find_tissue(row.slide, settings.tissue)),
        regions(list(annotated), lambda row: annotated[row].labels.area),
    )
