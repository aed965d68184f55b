"""The command that opens the viewer."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import fewslide
from fewslide.cli.shared import working

app = typer.Typer()


@app.command()
def view(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml, or a folder of slides.")],
    model: Annotated[
        list[Path] | None, typer.Option(help="A model that predicts what is in view. Give two to compare.")
    ] = None,
    predictions: Annotated[
        list[Path] | None, typer.Option(help="A folder from `fewslide predict`. Give two to compare.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="By default, each study has a port of its own.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Look at slides and predictions, paint marks, and train, in a page on this computer."""
    with working():
        server = fewslide.view(study, model=model, predictions=predictions, port=port, browser=browser)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), server:
        typer.echo(f"Open this address, and keep it to yourself. Ctrl-C stops the viewer.\n{server.address}")
        server.wait()
