"""The kinds of value that settings take."""

from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

MAX_CLASSES = 250

Mpp = Annotated[float, Field(ge=0.05, le=64)]
Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Weight = Annotated[float, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Side = Annotated[int, Field(ge=32, le=8192, multiple_of=32, strict=True)]
Scales = Annotated[list[Positive], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class NamedSection(Section):
    """The settings of one task or method. They stand under `[KEY]` in a study file."""

    KEY: ClassVar[str]

    @classmethod
    def of(cls, settings: Section) -> Self:
        """Return this section of a study's settings."""
        return getattr(settings, cls.KEY)
