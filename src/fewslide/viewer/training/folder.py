"""The numbered runs that the viewer's Train writes. Each is a folder as from `fewslide train`."""

from pathlib import Path

PREDICTIONS, MEASUREMENTS, STAGES = "predictions", "measurements", "stages"
_LAST_WRITTEN = {
    "model": "model/model.json",
    "report": "report.html",
    "predictions": f"{PREDICTIONS}/summary.csv",
    "measure_page": f"{MEASUREMENTS}/measure.html",
    "cases": f"{MEASUREMENTS}/cases.csv",
}
_FOLDERS = "model", "predictions"


def results_in(run: Path) -> dict[str, Path]:
    """Return the paths of the results that a run has completed so far."""
    files = {name: run / file for name, file in _LAST_WRITTEN.items() if (run / file).is_file()}
    return {name: file.parent if name in _FOLDERS else file for name, file in files.items()}


def linked_files(run: Path) -> dict[str, Path]:
    """Return the tables and pictures to which the page of measurements may link, by name."""
    patterns = (
        f"{MEASUREMENTS}/*.csv",
        f"{MEASUREMENTS}/*.xlsx",
        f"{PREDICTIONS}/*.jpg",
        f"{PREDICTIONS}/*.png",
    )
    return {path.name: path for pattern in patterns for path in run.glob(pattern)}


def numbered_runs(folder: Path) -> list[Path]:
    """Return the runs, the latest last."""
    runs = [path for path in folder.glob("[0-9]*") if path.name.isdecimal() and path.is_dir()]
    return sorted(runs, key=lambda run: int(run.name))


def next_run(folder: Path) -> tuple[Path, Path | None]:
    """Return a run that holds no model, and the run before if that has a model but was interrupted.

    The finished stages of an interrupted run go to the new one.
    """
    latest = next(reversed(numbered_runs(folder)), None)
    if latest and "model" not in results_in(latest):
        return latest, None
    run = folder / f"{int(latest.name) + 1 if latest else 1:03}"
    run.mkdir()
    if not latest or "measure_page" in results_in(latest):
        return run, None
    if (latest / STAGES).is_dir():
        (latest / STAGES).rename(run / STAGES)
    return run, latest
