"""`fewslide demo`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import OutputFolder
from fewslide.outputs.scores import Result
from fewslide.progress import say
from fewslide.synthetic import kidney, tumour
from fewslide.workflows.measure import Measurements, measure
from fewslide.workflows.predict import predict
from fewslide.workflows.train import train

SYNTHETIC = "These slides are synthetic. They show that fewslide works, not how accurate it is on tissue."
_COHORTS: dict[str, Callable[[OutputFolder], None]] = {
    "segment": tumour.write_cohort,
    "detect": kidney.write_cohort,
}


@dataclass(frozen=True)
class Demo(Result):
    patients: Measurements

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.patients}"


def demo(task: str = "segment", out: str | Path | None = None) -> Demo:
    """Generate a small cohort in `out`, train on it, and measure each of its patients."""
    if task not in _COHORTS:
        raise InputError(f"There is no task {task!r}. Choose segment or detect.")
    out = Path(out or "fewslide-demo") / task
    say(SYNTHETIC)
    with OutputFolder(out / "cohort") as folder:
        _COHORTS[task](folder)
    study = folder.path / "study.toml"
    result = train(study, out / "run", notes=[SYNTHETIC])
    predict(result.model, study, out / "predictions")
    say(f"Predictions for QuPath: {out / 'predictions'}")
    patients = measure(study, [out / "predictions"], out / "patients")
    return Demo(result.model, result.report, result.metrics, patients)
