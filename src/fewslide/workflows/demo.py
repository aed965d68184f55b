"""`fewslide demo`."""

from collections.abc import Callable
from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import OutputFolder
from fewslide.outputs.scores import Result
from fewslide.progress import say
from fewslide.synthetic import kidney, tumour
from fewslide.workflows.predict import predict
from fewslide.workflows.train import train

SYNTHETIC = "These slides are synthetic. They show that fewslide works, not how accurate it is on tissue."
_COHORTS: dict[str, Callable[[OutputFolder], None]] = {
    "segment": tumour.write_cohort,
    "detect": kidney.write_cohort,
}


def demo(task: str = "segment", out: str | Path | None = None) -> Result:
    """Generate a small cohort in `out`, train on it, and predict on its test slides."""
    if task not in _COHORTS:
        raise InputError(f"There is no task {task!r}. Choose segment or detect.")
    out = Path(out or "fewslide-demo") / task
    say(SYNTHETIC)
    with OutputFolder(out / "cohort") as folder:
        _COHORTS[task](folder)
    result = train(folder.path / "study.toml", out / "run", notes=[SYNTHETIC])
    predict(result.model, sorted(folder.path.glob("slides/test-*.tif")), out / "predictions")
    say(f"Predictions for QuPath: {out / 'predictions'}")
    return result
