"""The commands that exchange experts between hospitals."""

from pathlib import Path
from typing import Annotated

import typer

import fewslide
from fewslide.cli.shared import working

app = typer.Typer(no_args_is_help=True, help="Share experts with other hospitals, without any slide.")


@app.command()
def export(
    source: Annotated[Path, typer.Argument(metavar="RUN|STUDY", help="A finished run, or a study.toml.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write, such as north.swarm.")],
) -> None:
    """Pack the experts, the generalist and the signatures into one file."""
    with working():
        path = fewslide.swarm_export(source, out)
    typer.echo(f"Swarm: {path}\nBefore you send it, see what it holds with `fewslide swarm show`.")


@app.command()
def show(swarm: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """List all that a swarm file holds."""
    with working():
        contents = fewslide.swarm_show(swarm)
    typer.echo(contents)
