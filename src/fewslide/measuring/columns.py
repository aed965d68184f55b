"""The numbers of a slide or a case. A case pools areas, counts and objects, and never averages ratios."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fewslide.annotations.conventions import normalise_name
from fewslide.measuring.names import Named
from fewslide.measuring.slide import Measured, Question
from fewslide.study.class_roles import tumour_and_stroma

Slides = Sequence[Measured]


class Column(NamedTuple):
    name: str
    compute: Callable[[Slides], float | None]
    digits: int
    rank: int | None = None
    """For a number that does not grow with the specimen: how prominent it is on the page, from 0."""
    is_share: bool = False

    def value(self, slides: Slides) -> float | None:
        """Return the number for the pooled slides, or None if there are none or it is undefined."""
        value = self.compute(slides) if slides else None
        return None if value is None else round(float(value), self.digits or None)


def columns_of(question: Question) -> list[Column]:
    columns = [Column("tissue mm2", _tissue, 6)]
    counters = sum(source.has_objects for source in question.sources)
    for source, classes in zip(question.sources, question.classes, strict=True):
        if source.has_objects:
            columns += _count_columns(
                classes, f"{source.name} " * (counters > 1), 3 if counters == len(question.sources) else 1
            )
            continue
        columns += _area_columns(classes, 4 if counters else 2)
        if pair := tumour_and_stroma(source.classes):
            both = [classes[index] for index in pair]
            columns.append(Column("tumour-stroma ratio", partial(_share, both[0], both), 4, 1, True))
    for spot in question.hot_spots:
        assert spot.source is not None
        is_counted = question.sources[spot.source].has_objects
        name = f"{spot.name} hot spot {'per mm2' if is_counted else 'area share'}"
        columns.append(Column(name, partial(_hot_spot, spot), 4, 0, not is_counted))
    names = [column.name for column in columns]
    return [
        column._replace(name=f"{column.name} (class)") if column.name in names[:index] else column
        for index, column in enumerate(columns)
    ]


def _area_columns(classes: list[Named], rank: int) -> list[Column]:
    def area_name(name: str) -> str:
        return f"{name} mm2" + " (class)" * (normalise_name(name) == "tissue")

    return [
        *(Column(area_name(each.name), partial(_amount, [each]), 6) for each in classes),
        *(
            Column(f"{each.name} area share", partial(_share, each, classes), 4, rank, True)
            for each in classes
        ),
    ]


def _count_columns(classes: list[Named], prefix: str, density_rank: int) -> list[Column]:
    columns = [Column(f"{prefix}objects", partial(_amount, classes), 0)]
    for each in classes:
        columns += [
            Column(f"{each.name} count", partial(_amount, [each]), 0),
            Column(f"{each.name} share", partial(_share, each, classes), 4, 2, True),
            Column(f"{each.name} per mm2", partial(_density, each), 4, density_rank),
            Column(f"{each.name} median diameter um", partial(_diameter, each), 1, 5),
        ]
    return columns


def _tissue(slides: Slides) -> float:
    return sum(slide.tissue_mm2 for slide in slides)


def _amount(classes: Sequence[Named], slides: Slides) -> float:
    return sum(slide.amounts[each.source or 0][each.value] for slide in slides for each in classes)


def _share(part: Named, whole: Sequence[Named], slides: Slides) -> float | None:
    total = _amount(whole, slides)
    return _amount([part], slides) / total if total else None


def _density(named: Named, slides: Slides) -> float | None:
    return _amount([named], slides) / _tissue(slides) if _tissue(slides) else None


def _diameter(named: Named, slides: Slides) -> float | None:
    found = [(slide.objects[named.source or 0], slide.mpp) for slide in slides]
    sizes = np.concatenate([each[each.classes == named.value].diameters * mpp for each, mpp in found])
    return None if np.isnan(sizes).all() else float(np.nanmedian(sizes))


def _hot_spot(named: Named, slides: Slides) -> float | None:
    spots = [slide.hot_spots[named] for slide in slides if named in slide.hot_spots]
    return max(spots).value if spots else None
