"""What all pages share. Each is one file that opens offline, and in which users' names stay text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from fewslide.version import VERSION

Table = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Page:
    headline: str
    html: str
    figures: Mapping[str, bytes] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    """The tables by name. A figure's numbers are in the table of the same name."""

    @classmethod
    def of(
        cls,
        template: str,
        headline: str,
        figures: Mapping[str, bytes],
        tables: Mapping[str, Table],
        **values: Any,
    ) -> Page:
        return cls(headline, filled(template, headline=headline, figures=figures, **values), figures, tables)


def filled(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def coverage(labelled_share: float | None) -> str:
    """Return a sentence, with a leading space, on how much of the tissue a score rests on."""
    if labelled_share is None:
        return " No tissue was found on the slides."
    return f" The labels cover {labelled_share:.{0 if labelled_share >= 0.01 else 2}%} of the slides' tissue."


def _number(value: float | None, form: str = ".3f") -> str:
    return "–" if value is None else format(value, form)


def _amount(value: float | None, sign: str = "") -> str:
    """Format a number of any size with three significant digits, or as a whole number from 100."""
    return "–" if value is None else format(value, sign + (",.0f" if abs(value) >= 100 else ".3g"))


def _bounds(pair: Sequence[float] | None, form: str = ".3f") -> str:
    return f"{pair[0]:{form}} to {pair[1]:{form}}" if pair else "–"


def p_text(value: float | None) -> str:
    return "–" if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def jpeg(picture: np.ndarray, quality: int = 80) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality, subsampling=0 if quality > 90 else 2)
    return _embedded(buffer.getvalue(), "jpeg")


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


class _Words:
    """Each task's `Words`. They are looked up late, so that a page without them needs no PyTorch."""

    def __getitem__(self, task: str) -> Any:
        from fewslide.tasks import TASKS

        return TASKS[task].words


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("fewslide.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.globals.update(version=VERSION, words=_Words())
_templates.filters.update(
    counted=counted,
    score=_number,
    amount=_amount,
    bounds=_bounds,
    p=p_text,
    svg=partial(_embedded, kind="svg+xml"),
    jpeg=jpeg,
)
