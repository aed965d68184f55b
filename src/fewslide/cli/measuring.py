"""The command that turns predictions into numbers."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import fewslide
from fewslide.cli.shared import Out, StudyFile, working

app = typer.Typer()


@app.command()
def measure(
    study: StudyFile,
    out: Out,
    predictions: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PREDICTIONS]...",
            help="Folders from `fewslide predict`. Without any, the study's annotations are measured.",
        ),
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="NAME", help="A class of the table's regions, or of a segmenter.")
    ] = None,
    inner_margin: Annotated[
        float, typer.Option(metavar="UM", help="Measure only this far inside the border of --within.")
    ] = 0,
    outer_margin: Annotated[
        float, typer.Option(metavar="UM", help="Measure only this far outside it. Give both for a band.")
    ] = 0,
    hot_spot: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Also find the field with the most of a class.")
    ] = None,
    field_mm2: Annotated[float, typer.Option(help="The area of a hot spot.")] = 1.0,
    sections: Annotated[
        Literal["auto", "all", "largest", "largest-of-case"],
        typer.Option(help="The pieces of tissue that count. With auto, serial sections count once."),
    ] = "auto",
) -> None:
    """Write areas, counts and densities by slide and case."""
    with working():
        result = fewslide.measure(
            study,
            predictions,
            out,
            within=within,
            inner_margin=inner_margin,
            outer_margin=outer_margin,
            hot_spots=hot_spot or (),
            field_mm2=field_mm2,
            sections=sections,
        )
    typer.echo(result)
