"""Encoding a bounded sample of the cases that `suggest` may choose, and of what is annotated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

from torch import Tensor

from fewslide.cohort.cohort import Cohort
from fewslide.errors import InputError
from fewslide.live.examples import TileExamples
from fewslide.live.features import TileFeatures
from fewslide.live.head import Head
from fewslide.live.labels import Annotations, TileLabels, annotation_quotas
from fewslide.live.sample import EncodedSample, SampleBuilder
from fewslide.live.sampling import draw_tiles
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile, TileGrid
from fewslide.methods.auto.pool import in_turns
from fewslide.progress import track
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.threads import prefetch

FEWEST_TILES, MOST_TILES = 640, 2400


@dataclass(frozen=True)
class Survey:
    settings: LiveSettings
    sample: EncodedSample
    examples: dict[SlideTile, TileExamples]
    head: Head


def candidate_rows(cohort: Cohort) -> list[Row]:
    """Return the training rows of the cases that have no annotation file. The viewer's marks are none."""
    done = {sample.row.case for sample in cohort.annotated if sample.row.annotations}
    rows = [*cohort.unannotated, *(sample.row for sample in cohort.annotated)]
    return [row for row in rows if row.case not in done]


def survey(study: Study, cohort: Cohort, count: int, each: int, cache_folder: Path) -> Survey | None:
    """Encode enough to choose `count` cases with `each` regions. Return None if no case has tissue."""
    settings, rows = LiveSettings.of(study), candidate_rows(cohort)
    features, builder = TileFeatures(settings, cache_folder), SampleBuilder(settings)
    budget = min(max(2 * count * each, FEWEST_TILES), MOST_TILES)
    cases = set(list(dict.fromkeys(row.case for row in in_turns(rows, settings.seed)))[: budget // each])
    source = draw_tiles([row for row in rows if row.case in cases], settings, features.disk, _reraise)
    drawn = list(islice(source, budget))
    for own, grid in zip(drawn, _encoded([own.tile for own in drawn], features, "tissue"), strict=True):
        builder.add(own, grid)
    builder.finish()
    if not builder.sample:
        return None
    labels = _annotated_tiles(cohort, settings)
    examples = {
        tile: TileExamples.of(labels[tile].read(tile), grid)
        for tile, grid in zip(labels, _encoded(list(labels), features, "annotations"), strict=True)
    }
    head = Head.solve(examples.values(), builder.sample, settings.has_objects)
    return Survey(settings, builder.sample, examples, head)


def _annotated_tiles(cohort: Cohort, settings: LiveSettings) -> dict[SlideTile, TileLabels]:
    quota = annotation_quotas([sample.row for sample in cohort.annotated], settings.seed)
    found: dict[SlideTile, TileLabels] = {}
    for sample in cohort.annotated:
        if count := quota(sample.row):
            annotations = Annotations(sample.labels, settings)
            tiles = annotations.tiles(TileGrid.of(sample.row, settings.mpp), count)
            found |= dict.fromkeys(tiles, TileLabels(annotations, ()))
    return found


def _encoded(tiles: Sequence[SlideTile], features: TileFeatures, what: str) -> Iterator[Tensor]:
    if tiles:
        with features.device.in_streams(len(tiles)) as streams:
            yield from prefetch(features.compute, track(tiles, f"Encoding {what}"), streams)


def _reraise(row: Row, error: InputError) -> NoReturn:
    raise error
