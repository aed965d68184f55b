"""Each method as a short recipe of stages: teachers learn, label the rest, and a student learns from both."""

from collections.abc import Callable

from fewslide.methods.auto.recipe import auto
from fewslide.methods.baselines import mean_teacher, pseudo_label, supervised
from fewslide.methods.style import fit_translators, gan, gan_pseudo_label
from fewslide.methods.swarm import swarm
from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run

RECIPES: dict[str, Callable[[Run], Fitted]] = {
    "auto": auto,
    "supervised": supervised,
    "pseudo-label": pseudo_label,
    "mean-teacher": mean_teacher,
    "swarm": swarm,
    "gan": gan,
    "gan-pseudo-label": gan_pseudo_label,
}


def apply_method(run: Run) -> Fitted:
    method = run.settings.method
    if not run.unannotated and method not in ("auto", "supervised", "gan"):
        fallback = "gan" if method == "gan-pseudo-label" else "supervised"
        run.study.notes.append(
            f"There is no unannotated slide for {method} to use, so the method was {fallback}."
        )
        method = fallback
    run.findings["method"] = method
    if run.settings.style.augment:
        run.styles = fit_translators(run)
    return run.with_provenance(RECIPES[method](run))
