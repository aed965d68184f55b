"""The commands that set up and check a study."""

import typer

app = typer.Typer()
