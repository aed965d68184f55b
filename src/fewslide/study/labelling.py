"""The settings that say what annotation files mean. They stand at the top level of a study."""

from fewslide.annotations.conventions import Conventions, LabelField, Origin
from fewslide.study.fields import Positive, Section


class Labelling(Section):
    complete: bool | None = None
    fill_class: str | None = None
    aliases: dict[str, str] = {}
    point_size_um: Positive | None = None
    label_field: LabelField = "auto"
    annotation_origin: Origin = "auto"

    def conventions(self, classes: list[str]) -> Conventions:
        return Conventions(classes, self.aliases, self.label_field, self.annotation_origin)
