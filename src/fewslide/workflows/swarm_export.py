"""`fewslide swarm export`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from fewslide.cohort.cohort import amounts
from fewslide.errors import InputError
from fewslide.files import OutputFolder, create, recall
from fewslide.inference.loading import load_model
from fewslide.loading.checks import checked, study_for
from fewslide.methods import METHODS
from fewslide.methods.applying import start_run
from fewslide.methods.auto.shared_experts import fit_case_experts
from fewslide.models.bundle import CONFIG
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.swarm_file import Header, packed
from fewslide.stages.cache import Stages


def swarm_export(source: str | Path, out: str | Path) -> Path:
    """Write the file `out`, with an expert and a signature for each annotated case, and a generalist.

    `source` is a finished run, whose model is the generalist, or a study, on which one is trained now.
    """
    source, out = Path(source), Path(out)
    memory = recall(source) if source.is_dir() else {}
    is_run = "settings" in memory and (source / "model" / CONFIG).exists()
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file, such as north.swarm.")
    if is_run and not ("study" in memory and (source / memory["study"]).exists()):
        raise InputError(
            f"The study of {source} has moved. Run `fewslide train` on it again, which is quick."
        )
    study, cohort = study_for(source, source / memory["study"], {}) if is_run else checked(source)
    if study.settings.task not in METHODS["swarm"].tasks or not cohort.annotated:
        raise InputError("A swarm needs a study whose task is to segment, with annotated cases of its own.")
    with ExitStack() as stack:
        work = source if is_run else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(OutputFolder(work))
        run = start_run(study, cohort, Stages(work / "stages"))
        encoder, settings = run.frozen_encoder, run.settings
        everyone, features = run.annotated + run.validation, Frozen(PatchFeatures, encoder, settings.device)
        trained = fit_case_experts(run, features, everyone)
        assert trained
        experts = trained.load()
        generalist = load_model(source) if is_run else run.fit("Generalist", everyone, validation=()).load()
    is_coarser = generalist.config.mpp > settings.mpp
    header = Header(
        format=2 if is_coarser else 1,
        generalist=generalist.config,
        shrink=2 if is_coarser else 1,
        encoder=encoder.spec,
        encoder_weights=encoder.identity["weights"],
        tumour_class=settings.classes[settings.expert_indices[0]],
        experts=len(experts.slopes),
        annotated_mm2=float(f"{amounts(everyone, settings)[-1] * (settings.mpp / 1000) ** 2:.2g}"),
    )
    create({out: packed(header, generalist.network.state_dict(), experts.state_dict())})
    return out
