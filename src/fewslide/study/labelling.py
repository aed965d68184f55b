"""The settings that say what annotation files mean. They stand at the top level of a study."""

from fewslide.study.fields import Positive, Section


class Labelling(Section):
    fill_class: str | None = None
    aliases: dict[str, str] = {}
    point_size_um: Positive | None = None
