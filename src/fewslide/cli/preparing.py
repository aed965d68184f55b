"""The commands that set up and check a study."""

from pathlib import Path
from typing import Annotated

import typer

import fewslide
from fewslide.cli.shared import Assignments, Method, Out, Preset, StudyFile, overrides, working

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A folder of slides, or a QuPath project.")
    ],
    slide_mpp: Annotated[float | None, typer.Option(help="The µm/px of slides that state none.")] = None,
) -> None:
    """Pair slides with annotations, and write slides.csv and study.toml."""
    with working():
        draft = fewslide.init(folder, slide_mpp=slide_mpp)
    typer.echo(draft)


@app.command()
def check(
    study: StudyFile,
    out: Out = Path("fewslide-check"),
    method: Method = None,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """List every problem of a study, draw its annotations, and estimate time and disk."""
    with working():
        settings = overrides(assignments)
        checkup = fewslide.check(study, out, method=method, preset=preset, settings=settings)
    typer.echo(checkup)


@app.command()
def download(
    study: StudyFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also copy the weights here, to carry them elsewhere.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also the encoders of suggest, compare and shift.")
    ] = False,
    method: Method = None,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """Download the pretrained weights that a study needs, to train without internet."""
    with working():
        downloads = fewslide.download(
            study, out, everything=everything, method=method, preset=preset, settings=overrides(assignments)
        )
    typer.echo(downloads)


@app.command()
def suggest(
    study: StudyFile,
    n: Annotated[int, typer.Option("-n", help="How many cases.")] = 10,
    out: Out = Path("fewslide-suggest"),
    model: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Fills the regions with outlines.")
    ] = None,
    regions: Annotated[int, typer.Option(help="Of each case.")] = 3,
    assignments: Assignments = None,
) -> None:
    """Choose the cases and regions that are most worth annotating."""
    with working():
        findings = fewslide.suggest(
            study, n, out, model=model, regions=regions, settings=overrides(assignments)
        )
    typer.echo(findings)


@app.command()
def scripts(project: Annotated[Path, typer.Argument(metavar="PROJECT", help="A QuPath project.")]) -> None:
    """Give a QuPath project the scripts that export annotations and import predictions."""
    with working():
        paths = fewslide.scripts(project)
    typer.echo("\n".join(map(str, paths)))
