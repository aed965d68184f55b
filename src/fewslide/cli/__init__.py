"""The command line: arguments, progress and messages. PyTorch is loaded only once a command runs."""

import sys
from typing import Annotated

import typer

from fewslide.cli import evidence, measuring, modelling, preparing, sharing, viewing
from fewslide.version import VERSION

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(preparing.app)
app.add_typer(modelling.app)
app.add_typer(measuring.app)
app.add_typer(viewing.app)
app.add_typer(evidence.app)
app.add_typer(sharing.app, name="swarm")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fewslide {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train a tissue segmenter or a lesion detector from about ten annotated slides."""


def main() -> None:
    # Output that goes to a file on Windows is in a code page, which may lack µ, ² or a name's letters.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="fewslide")
