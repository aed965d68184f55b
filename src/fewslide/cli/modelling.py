"""The commands that make and use a model."""

from pathlib import Path
from typing import Annotated

import typer

import fewslide
from fewslide.cli.shared import (
    Assignments,
    DeviceName,
    ForceMpp,
    Method,
    ModelFolder,
    Out,
    Preset,
    Ray,
    Seed,
    SlideMpp,
    StudyFile,
    overrides,
    working,
)

app = typer.Typer()
AllowCoarse = Annotated[
    bool, typer.Option("--allow-coarse", help="Also take slides far coarser than the model.")
]
AllowAnyColours = Annotated[
    bool,
    typer.Option("--allow-any-colours", help="Also take grey, dark or colour slides if the model saw none."),
]


@app.command()
def demo(
    task: Annotated[str, typer.Option(help="segment or detect.")] = "segment",
    out: Out = Path("fewslide-demo"),
) -> None:
    """Generate a synthetic cohort, train, predict and report."""
    with working():
        result = fewslide.demo(task, out)
    typer.echo(result)


@app.command()
def train(
    study: StudyFile,
    out: Out,
    method: Method = None,
    preset: Preset = None,
    seed: Seed = None,
    minutes: Annotated[float | None, typer.Option(help="Fit the work to about this much time.")] = None,
    assignments: Assignments = None,
    from_model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="A model, or its run, to continue from.")
    ] = None,
    ray: Ray = None,
    replicas: Annotated[int, typer.Option(help="With --ray: the GPUs or processes that train a model.")] = 1,
) -> None:
    """Train a model and write a report. Run it again to resume."""
    with working():
        settings = overrides(assignments)
        result = fewslide.train(
            study,
            out,
            method=method,
            preset=preset,
            seed=seed,
            minutes=minutes,
            settings=settings,
            from_model=from_model,
            ray=ray,
            replicas=replicas,
        )
    typer.echo(result)


@app.command()
def predict(
    model: ModelFolder,
    slides: Annotated[
        list[Path], typer.Argument(metavar="SLIDE...", help="Slides, folders of slides, or one study file.")
    ],
    out: Out,
    slide_mpp: SlideMpp = None,
    force_mpp: ForceMpp = None,
    allow_coarse: AllowCoarse = False,
    allow_any_colours: AllowAnyColours = False,
    confidence: Annotated[float | None, typer.Option(help="A detector's threshold, from 0 to 1.")] = None,
    device: DeviceName = "auto",
    ray: Ray = None,
) -> None:
    """Write QuPath GeoJSON, overlays and a summary for slides."""
    with working():
        rows = fewslide.predict(
            model,
            slides,
            out,
            slide_mpp=slide_mpp,
            force_mpp=force_mpp,
            allow_coarse=allow_coarse,
            allow_any_colours=allow_any_colours,
            confidence=confidence,
            device=device,
            ray=ray,
        )
    if flagged := {row["output"] for row in rows if row.get("flags")}:
        slide_count = len({row["output"] for row in rows})
        typer.echo(f"Flagged as doubtful: {len(flagged)} of {slide_count} slides. The summary says why.")
    typer.echo(f"Summary: {out / 'summary.csv'}")


@app.command()
def evaluate(
    model: ModelFolder,
    study: StudyFile,
    out: Out,
    allow_coarse: AllowCoarse = False,
    allow_any_colours: AllowAnyColours = False,
    device: DeviceName = "auto",
) -> None:
    """Score a model on a study's test rows."""
    with working():
        result = fewslide.evaluate(
            model, study, out, allow_coarse=allow_coarse, allow_any_colours=allow_any_colours, device=device
        )
    typer.echo(result)


@app.command()
def export(
    model: ModelFolder,
    out: Out,
    side: Annotated[int | None, typer.Option(help="Of the input. By default the model's window.")] = None,
) -> None:
    """Write a model as ONNX, checked against PyTorch."""
    with working():
        path = fewslide.export(model, out, side=side)
    typer.echo(f"ONNX: {path}")
