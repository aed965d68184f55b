"""A study: its settings and its slides."""

from dataclasses import dataclass
from pathlib import Path

from fewslide.study.marks import MarkStore
from fewslide.study.settings import Settings
from fewslide.study.study_file import STUDY as STUDY
from fewslide.study.table import Row, resolve


@dataclass(frozen=True)
class Study:
    folder: Path
    settings: Settings
    rows: list[Row]
    notes: tuple[str, ...]
    """What the user should know about the input, though it does not stop the work."""
    marks: MarkStore | None = None

    @property
    def swarms(self) -> list[Path]:
        return [resolve(self.folder, name.strip()) for name in self.settings.swarms]

    @property
    def grandqc(self) -> Path | None:
        return resolve(self.folder, self.settings.grandqc) if self.settings.grandqc else None
