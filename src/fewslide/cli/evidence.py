"""The commands that compare methods, and explain and review results."""

from pathlib import Path
from typing import Annotated

import typer

import fewslide
from fewslide.cli.shared import (
    Assignments,
    DeviceName,
    ForceMpp,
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
from fewslide.study.assignments import point, variation

app = typer.Typer()


@app.command()
def compare(
    studies: Annotated[
        list[Path], typer.Argument(metavar="STUDY...", help="A study.toml, or several draws of one cohort.")
    ],
    out: Out,
    methods: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="The first is the baseline. Controls: random-expert, pooled. "
            "A method may have settings of its own, as in supervised:training.steps=2000.",
        ),
    ] = "supervised,auto",
    repeats: Annotated[int | None, typer.Option(help="By default 3, the fewest for a p-value.")] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="A setting, or annotated, unannotated or source_site."),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="Cross-validate by case. By default 5 where there is no test row.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="STUDY", help="Held-back labels of the unannotated slides.")
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Take the mean over these alone.")
    ] = None,
    equal_time: Annotated[
        bool | None,
        typer.Option(
            help="Train supervised for as long as the slowest method. On, but for the paper preset."
        ),
    ] = None,
    preset: Preset = None,
    seed: Seed = None,
    assignments: Assignments = None,
    ray: Ray = None,
) -> None:
    """Compare methods and ablations, with statistics. Run it again to resume."""
    with working():
        findings = fewslide.compare(
            studies,
            out,
            methods=methods,
            repeats=repeats,
            vary=dict(map(variation, vary or [])),
            folds=folds,
            labels=labels,
            classes=classes or (),
            equal_time=equal_time,
            preset=preset,
            seed=seed,
            ray=ray,
            settings=overrides(assignments),
        )
    typer.echo(findings)


@app.command()
def shift(
    study: StudyFile,
    out: Out,
    source: Annotated[
        str | None, typer.Option(metavar="SITE", help="The annotated site to translate.")
    ] = None,
    crops: Annotated[int, typer.Option(help="Drawn from each site.")] = 200,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """Show how the sites differ, before and after style transfer."""
    with working():
        settings = overrides(assignments)
        findings = fewslide.shift(study, out, source=source, crops=crops, preset=preset, settings=settings)
    typer.echo(findings)


@app.command()
def explain(
    model: ModelFolder,
    source: Annotated[
        Path, typer.Argument(metavar="STUDY|SLIDE", help="A study.toml, or a slide with --at.")
    ],
    out: Out,
    against: Annotated[Path | None, typer.Option(metavar="MODEL", help="A second model to show.")] = None,
    at: Annotated[str | None, typer.Option(metavar="X,Y", help="In the pixels that QuPath shows.")] = None,
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="This class alone.")
    ] = None,
    errors: Annotated[int, typer.Option(help="How many errors to show.")] = 12,
    slide_mpp: SlideMpp = None,
    force_mpp: ForceMpp = None,
    device: DeviceName = "auto",
) -> None:
    """Show with Grad-CAM where a model looked, and its worst errors."""
    with working():
        findings = fewslide.explain(
            model,
            source,
            out,
            against=against,
            at=None if at is None else point(at),
            class_name=class_name,
            errors=errors,
            slide_mpp=slide_mpp,
            force_mpp=force_mpp,
            device=device,
        )
    typer.echo(findings)


@app.command()
def review(
    study: StudyFile,
    out: Out,
    of: Annotated[str, typer.Option(help="translations or pseudo-labels.")] = "translations",
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Whose pseudo-labels. By default the study's method.")
    ] = None,
    count: Annotated[int, typer.Option(help="Crops of each class and site.")] = 5,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """Write a blinded page on which raters score translations or pseudo-labels."""
    with working():
        settings = overrides(assignments)
        findings = fewslide.review(
            study, out, of=of, methods=methods, count=count, preset=preset, settings=settings
        )
    typer.echo(findings)


@app.command()
def merge_reviews(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `fewslide review` wrote.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The files that raters saved.")],
) -> None:
    """Unblind the raters' scores, and tabulate them."""
    with working():
        findings = fewslide.merge_reviews(folder, files)
    typer.echo(findings)
