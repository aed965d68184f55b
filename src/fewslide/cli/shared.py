"""What the commands have in common."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.study.assignments import assignment

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="RUN/model, from `fewslide train`.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
DeviceName = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]
Method = Annotated[
    str | None,
    typer.Option(
        help="auto (default), supervised, or a published method such as swarm. A wrong name lists them all."
    ),
]
Preset = Annotated[str | None, typer.Option(help="default or paper.")]
Seed = Annotated[int | None, typer.Option(help="The seed of every random draw.")]
SlideMpp = Annotated[float | None, typer.Option(help="The µm/px of slides that state none.")]
ForceMpp = Annotated[float | None, typer.Option(help="The µm/px of all slides, whatever their files state.")]
Ray = Annotated[
    str | None, typer.Option(metavar="local|ADDRESS", help="Run on Ray: on this machine, or on a cluster.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in swarm.k=7.")
]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    return dict(map(assignment, assignments or []))


@contextmanager
def working() -> Iterator[None]:
    from fewslide.progress import show_progress

    try:
        with show_progress(), explaining_lack_of_memory():
            yield
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    except OSError as error:
        way_out = "If the disk is full, make room. The same command again takes up the work."
        print(f"Error: {error}\n{way_out}", file=sys.stderr)
        raise typer.Exit(2) from error
    except KeyboardInterrupt as error:
        print("Stopped. The same command again takes up the work.", file=sys.stderr)
        raise typer.Exit(130) from error
