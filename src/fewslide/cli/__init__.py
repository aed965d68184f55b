"""The command line: arguments, progress and messages. PyTorch is loaded only once a command runs."""

import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fewslide
from fewslide.errors import InputError

if TYPE_CHECKING:
    from fewslide.workflows.results import Result

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="RUN/model, from `fewslide train`.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
DeviceName = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fewslide {version('fewslide')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train a tissue segmenter or a lesion detector from about ten annotated slides."""


@app.command()
def demo(
    task: Annotated[str, typer.Option(help="segment or detect.")] = "segment",
    out: Out = Path("fewslide-demo"),
) -> None:
    """Generate a synthetic cohort, train, predict and report."""
    with _working():
        result = fewslide.demo(task, out)
    _announce(result)


@app.command()
def train(
    study: StudyFile,
    out: Out,
    method: Annotated[
        str | None,
        typer.Option(
            help="To segment: swarm (default), supervised, pseudo-label, mean-teacher. "
            "To detect: pseudo-label (default), supervised, gan, gan-pseudo-label."
        ),
    ] = None,
    preset: Annotated[str | None, typer.Option(help="default or paper.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of every random draw.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in swarm.k=7."),
    ] = None,
) -> None:
    """Train a model and write a report. Run it again to resume."""
    with _working():
        settings = dict(map(_assignment, assignments or []))
        result = fewslide.train(study, out, method=method, preset=preset, seed=seed, settings=settings)
    _announce(result)


@app.command()
def predict(
    model: ModelFolder,
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE...", help="Slides, or folders of slides.")],
    out: Out,
    slide_mpp: Annotated[
        float | None, typer.Option(help="The slides' µm/px, overriding their files.")
    ] = None,
    confidence: Annotated[float | None, typer.Option(help="A detector's threshold, from 0 to 1.")] = None,
    device: DeviceName = "auto",
) -> None:
    """Write QuPath GeoJSON, overlays and a summary for slides."""
    with _working():
        fewslide.predict(model, slides, out, slide_mpp=slide_mpp, confidence=confidence, device=device)
    typer.echo(f"Summary: {out / 'summary.csv'}")


@app.command()
def evaluate(model: ModelFolder, study: StudyFile, out: Out, device: DeviceName = "auto") -> None:
    """Score a model on a study's test rows."""
    with _working():
        result = fewslide.evaluate(model, study, out, device=device)
    _announce(result)


def _assignment(text: str) -> tuple[str, Any]:
    """A value is read as TOML where it can be, and else is text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set takes KEY=VALUE, as in --set swarm.k=7, but got {text!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


@contextmanager
def _working() -> Iterator[None]:
    from fewslide.progress import show_progress

    try:
        with show_progress():
            yield
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    except KeyboardInterrupt as error:
        print("Stopped. The same command again takes up the work.", file=sys.stderr)
        raise typer.Exit(130) from error


def _announce(result: "Result") -> None:
    typer.echo(f"{result.headline}\nModel: {result.model}\nReport: {result.report}")


def main() -> None:
    app(prog_name="fewslide")
