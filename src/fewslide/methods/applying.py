"""Running the method that a study names."""

from dataclasses import replace

from fewslide.cohort.cohort import Cohort
from fewslide.methods import METHODS
from fewslide.methods.base import Outcome
from fewslide.methods.budget import budgeted_plan
from fewslide.methods.style.recipe import with_style_transfer
from fewslide.methods.style.settings import StyleSettings
from fewslide.methods.style.translators import fit_translators
from fewslide.models.swarm_file import SwarmFile
from fewslide.planning.estimate import Work
from fewslide.planning.plan import Plan
from fewslide.runs.earlier import EarlierModel
from fewslide.runs.run import Run
from fewslide.stages.cache import Stages
from fewslide.study.settings import Settings
from fewslide.study.study import Study


def swarms_of(study: Study) -> list[SwarmFile]:
    """Open the swarm files that the study lists, if its method takes any. A file listed twice counts once."""
    opened = map(SwarmFile.open, study.swarms if METHODS[study.settings.method].takes_swarms else [])
    return list({swarm.key: swarm for swarm in opened}.values())


def start_run(study: Study, cohort: Cohort, stages: Stages, earlier: EarlierModel | None = None) -> Run:
    run = replace(Run.planned(study, cohort, stages, swarms_of(study)), earlier=earlier)
    return replace(run, plan=budgeted_plan(run, cohort, expected_work)) if study.settings.minutes else run


def apply_method(run: Run) -> Outcome:
    """Run the study's method. The outcome's model is as a user gets it, with its provenance."""
    wanted = run.settings.method
    name = _feasible(wanted, bool(run.unannotated))
    if StyleSettings.of(run.settings).augment:
        run = replace(run, styles=fit_translators(run))
    outcome = METHODS[name].recipe(run)
    notes = [f"There is no unannotated slide for {wanted} to use, so the method was {name}."] * (
        name != wanted
    )
    return replace(
        outcome,
        model=run.with_provenance(outcome.model, outcome.taught_by),
        findings={"method": name, **outcome.findings},
        notes=[*notes, *outcome.notes],
    )


def expected_work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    """Return what `apply_method` will do."""
    work = METHODS[_feasible(settings.method, bool(cohort.unannotated))].work(settings, cohort, plan)
    return with_style_transfer(work, settings, cohort) if StyleSettings.of(settings).augment else work


def _feasible(method: str, has_unannotated: bool) -> str:
    return method if has_unannotated else METHODS[method].without_unannotated or method
