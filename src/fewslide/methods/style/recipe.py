"""The methods that train on translated tiles."""

from itertools import product

from fewslide.cohort.cohort import Cohort
from fewslide.methods.base import Method, Outcome
from fewslide.methods.baselines import self_train, self_training_work
from fewslide.methods.style.settings import PAPER_STYLE, StyleSettings
from fewslide.methods.style.translators import fit_translators
from fewslide.planning.estimate import Work
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.settings import Settings

STEP_SECONDS = 0.035
"""Of the default CycleGAN, on two cores with bf16."""


def fit_on_translations(run: Run) -> TrainedModel:
    return run.fit("GAN-augmented model", run.annotated, styles=fit_translators(run))


def gan(run: Run) -> Outcome:
    """Learn from the annotated tiles, and from their copies in the style of each other site."""
    model = fit_on_translations(run)
    return Outcome(model, [model])


def gan_pseudo_label(run: Run) -> Outcome:
    """Have the GAN-augmented model label the original unannotated slides."""
    return self_train(run, fit_on_translations(run))


def with_style_transfer(work: Work, settings: Settings, cohort: Cohort) -> Work:
    """Return `work`, with the time that its generators take to train."""
    style, sources = StyleSettings.of(settings), {sample.row.site for sample in cohort.annotated}
    targets = settings.adapt_sites or sources | {row.site for row in cohort.unannotated}
    pairs = {frozenset(pair) for pair in product(sources, targets) if pair[0] != pair[1]}
    size = (style.tile / 32) ** 2 * style.batch / 8 * style.filters / 8
    lengths = min(len(pairs), style.max_lengths) if style.shared else len(pairs)
    seconds = lengths * (style.steps or 10 * style.epochs) * size * STEP_SECONDS
    return work._replace(other_seconds=work.other_seconds + seconds)


GAN = Method(
    gan,
    ["detect"],
    lambda settings, cohort, plan: with_style_transfer(Work(), settings, cohort),
    [StyleSettings],
    {("detect", "paper"): {"style": PAPER_STYLE}},
)
GAN_PSEUDO_LABEL = Method(
    gan_pseudo_label,
    ["detect"],
    lambda settings, cohort, plan: with_style_transfer(
        self_training_work(settings, cohort, plan), settings, cohort
    ),
    without_unannotated="gan",
    makes_pseudo_labels=True,
)
