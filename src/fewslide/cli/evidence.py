"""The commands that weigh and show the evidence."""

import typer

app = typer.Typer()
