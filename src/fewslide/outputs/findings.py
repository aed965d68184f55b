"""The output of the evidence commands: NAME.html, NAME.json, and a folder NAME of figures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewslide.files import OutputFolder, write_json
from fewslide.report.html import Page
from fewslide.version import VERSION


@dataclass(frozen=True)
class Findings:
    headline: str
    report: Path
    results: dict[str, Any]
    """The contents of the JSON file beside the report."""

    def __str__(self) -> str:
        return f"{self.headline}\nReport: {self.report}"


def _earlier_files(folder: OutputFolder, name: str) -> list[str]:
    return [file for written in folder.memory.get(name, []) for file in folder.with_workbook(written)]


def reserve(folder: OutputFolder, name: str) -> None:
    """Refuse before any work if the results would overwrite a file that is not ours."""
    folder.require_free([f"{name}.html", f"{name}.json", *_earlier_files(folder, name)])


def publish(folder: OutputFolder, name: str, results: dict[str, Any], page: Page) -> Findings:
    """Write the figures, tables, JSON and page.

    The old page is deleted first and the new one written last, so it never stands beside other figures.
    """
    results = results | {"fewslide": VERSION}
    figures = {f"{name}/{stem}.svg": svg for stem, svg in page.figures.items()}
    tables = {f"{name}/{stem}.csv": rows for stem, rows in page.tables.items() if rows}
    folder.require_free([*figures, *tables])
    folder.remove([f"{name}.html", *_earlier_files(folder, name)])
    folder.remember(name, value=[*figures, *tables])
    for file, svg in figures.items():
        with folder.writing(file) as path:
            path.write_bytes(svg)
    for file, rows in tables.items():
        folder.write_table(file, rows)
    with folder.writing(f"{name}.json") as path:
        write_json(path, results)
    with folder.writing(f"{name}.html") as path:
        path.write_text(page.html, encoding="utf-8")
    return Findings(page.headline, folder.path / f"{name}.html", results)
