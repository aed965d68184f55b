"""What a method works with: the cohort's parts, and the two stages that all methods are made of."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.files import digest, file_digest, read_json, write_json
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import judge
from fewslide.metrics.boxes import first_choices
from fewslide.models.bundle import CARD, WEIGHTS, Card, Model, class_colours
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder, EncoderSpec
from fewslide.models.provenance import Provenance
from fewslide.runs.cohort import Cohort, slide_key
from fewslide.runs.fitting import Fitted, Job, fit
from fewslide.runs.labelling import clean_tissue
from fewslide.runs.plan import Plan, make_plan
from fewslide.runs.stages import Stages, each
from fewslide.runs.swarm_file import swarms_of
from fewslide.slides.artefacts import grandqc_path
from fewslide.slides.grid import Window
from fewslide.slides.tissue import find_tissue
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample
from fewslide.tasks.detect import calibrated
from fewslide.training import replicas
from fewslide.training.steps import Styles
from fewslide.version import VERSION

SOFT_CONFIDENCE = 0.02
"""The least score of a soft label's class."""


class Teacher(Protocol):
    @property
    def key(self) -> str: ...

    def load(self) -> Model: ...


class Run:
    """Methods see no test row. Nor do they get the unannotated slides of validation cases."""

    def __init__(self, study: Study, cohort: Cohort, stages: Stages) -> None:
        self.study, self.settings, self.stages = study, study.settings, stages
        self.task = TASKS[self.settings.task]
        self.swarms = swarms_of(study)
        self.plan = self._planned(cohort)
        held_out = set(self.plan.validation_cases)
        self.annotated = [sample for sample in cohort.annotated if sample.row.case not in held_out]
        self.validation = [sample for sample in cohort.annotated if sample.row.case in held_out]
        self.unannotated = [row for row in cohort.unannotated if row.case not in held_out]
        if (sites := self.settings.adapt_sites) is not None:
            self.unannotated = [row for row in self.unannotated if row.site in sites]
        self.styles: Styles | None = None
        """Where set, every model also trains on tiles translated to the other sites."""
        self.fitted: dict[str, Fitted] = {}
        self.pseudo_labels: Sequence[Sample] = ()
        """What the last student was taught."""
        self.validated: Fitted | None = None
        """Where the final model also learns from the validation cases, the last one that did not."""
        self.seen: dict[Row, None] = dict.fromkeys(sample.row for sample in cohort.annotated)
        """The slides that have had a say in the models so far."""
        self.findings: dict[str, Any] = {}
        """What a method has to tell in metrics.json and the report."""

    @property
    def device(self) -> Device:
        """That of the process at work, which on a cluster is not the one that made the run."""
        return Device.choose(self.settings.device)

    def _planned(self, cohort: Cohort) -> Plan:
        """The device is no input, so a run that resumes on another follows the plan that it began with."""
        sections = {"task", "mpp", "seed", "validation_share", "training", "prediction"}
        inputs = self.settings.model_dump(include=sections)
        inputs["samples"] = [[sample.key, sample.row.case] for sample in cohort.annotated]
        inputs["unfit_to_score"] = sorted(cohort.unfit_to_score())
        inputs["samples"] += [swarm.key for swarm in self.swarms]

        def compute(folder: Path) -> None:
            write_json(
                folder / "plan.json", make_plan(self.settings, cohort, self.device, self.swarms).model_dump()
            )

        return Plan(**read_json(self.stages.run("plan", inputs, compute).folder / "plan.json"))

    @cached_property
    def encoder(self) -> Encoder:
        network = self.settings.network
        if network.is_yolo:
            return Encoder(EncoderSpec(architecture=network.architecture, licence="AGPL-3.0"), None)
        return Encoder.find(network.encoder, network.pretrained, self.study.folder)

    @cached_property
    def frozen_encoder(self) -> Encoder:
        """That of signatures and closed-form experts."""
        return Encoder.find(self.settings.encoder, self.settings.network.pretrained, self.study.folder)

    @cached_property
    def card(self) -> Card:
        settings, prediction = self.settings, self.plan.prediction
        assert prediction.window and prediction.overlap is not None
        segments = settings.task == "segment"
        return Card(
            task=settings.task,
            classes=settings.classes,
            colours=class_colours(len(settings.classes), settings.expert_indices[0] if segments else 0),
            mpp=settings.mpp,
            architecture=settings.network.architecture,
            encoder=self.encoder.spec,
            max_stride=self.plan.max_stride,
            window=prediction.window,
            overlap=prediction.overlap,
            scales=[1.0] if segments else prediction.scales,
            tissue=settings.tissue,
            nms_iou=prediction.nms_iou,
        )

    def fit(
        self, name: str, samples: Sequence[Sample], changes: Mapping[str, Any] = {}, **options: Any
    ) -> Fitted:
        """Train a model. `changes` alter the planned training settings, and `options` are fields of Job."""
        job = Job(
            self.card,
            self.plan.training.model_copy(update=changes),
            samples,
            self.validation,
            styles=self.styles,
        )
        job = replace(job, **options)

        def compute(folder: Path) -> None:
            model = fit(job, self.settings, self.encoder, self.device, name, folder)
            if replicas.is_first():
                self.calibrate(model, job.validation).save(folder)

        inputs, replicable = job.inputs(self.settings, self.encoder), not self.settings.network.is_yolo
        self.fitted[name] = Fitted(self.stages.run("model", inputs, compute, replicable))
        return self.fitted[name]

    def with_provenance(self, fitted: Fitted) -> Fitted:
        """The model as a user gets it: with the fingerprints of the slides that taught it."""

        def compute(folder: Path) -> None:
            for name in (CARD, WEIGHTS):
                shutil.copyfile(fitted.stage.folder / name, folder / name)
            Provenance.of([row.slide for row in self.seen], bool(self.swarms)).add_to(folder)

        inputs = {"model": fitted.key, "slides": digest(sorted(map(slide_key, self.seen)))}
        return Fitted(self.stages.run("release", inputs | {"fewslide": VERSION}, compute))

    def calibrate(self, model: Model, validation: Sequence[Sample]) -> Model:
        """A detector gets its threshold, if there are slides to choose it on, and its rare classes."""
        if self.settings.task == "detect":
            judged = judge(Predictor(model, self.device), validation, "Choosing the threshold")
            model.card = calibrated(
                model.card, [item.tally for item in judged], np.array(self.plan.class_totals)
            )
        return model

    def steps(self, share: float) -> dict[str, Any]:
        """The change to the training settings for `share` of the planned steps, unless epochs decide."""
        planned = self.plan.training.steps
        return {"steps": max(round(planned * share), 1)} if planned else {}

    def fit_student(self, name: str, labelled: Sequence[Sample], teacher: Fitted) -> Fitted:
        """Its steps follow the annotated area, so that many unannotated slides do not make it longer."""
        pseudo = self.settings.pseudo
        changes, start = self.steps(pseudo.step_share), None
        if pseudo.from_teacher:
            changes["learning_rate"], start = self.plan.training.learning_rate * pseudo.rate_share, teacher
        self.pseudo_labels = labelled
        return self.fit(name, [*self.annotated, *labelled], changes, start=start, pseudo_share=pseudo.share)

    def tissue(self, row: Row) -> Sample:
        """A slide whose only label is where its tissue is."""
        self.seen[row] = None
        area = find_tissue(row.slide, self.settings.tissue)
        return Sample(row, Labels(area), digest([slide_key(row), self.settings.tissue]), pseudo=True)

    def label(
        self,
        teachers: Sequence[tuple[Row, Teacher]],
        description: str = "Pseudo-labelling",
        places: Mapping[Row, tuple[Window, ...]] | None = None,
        grid: tuple[int, int] | None = None,
    ) -> list[Sample]:
        """Have each slide labelled by its teacher: on tissue, away from artefacts.

        With `places`, which are windows of the side and overlap `grid`, the labels are soft and lie there.
        """
        self.seen |= dict.fromkeys(row for row, _ in teachers)
        pseudo, loaded = self.settings.pseudo, dict[str, Predictor]()

        def predictor(teacher: Teacher) -> Predictor:
            if teacher.key not in loaded:
                loaded.clear()
                model = teacher.load()
                tiling = {"window": grid[0], "overlap": grid[1], "scales": [1]} if grid else {}
                model.card = model.card.model_copy(update=tiling)
                loaded[teacher.key] = Predictor(model, self.device)
            return loaded[teacher.key]

        def label_one(pair: tuple[Row, Teacher]) -> Sample:
            row, teacher = pair
            view, own = row.slide.at(self.settings.mpp), places[row] if places else None
            grandqc = grandqc_path(row.slide, self.study.grandqc)

            def compute(folder: Path) -> None:
                wanted = clean_tissue(view, self.settings, grandqc, own)
                limits = (SOFT_CONFIDENCE, 0) if own else (pseudo.threshold, pseudo.max_windows)
                predictor(teacher).predict(row.slide, wanted, *limits, only=own).save(folder, view)

            inputs = pseudo.model_dump(include={"threshold", "max_windows", "artefacts"})
            inputs |= {
                "slide": slide_key(row),
                "teacher": teacher.key,
                "grandqc": grandqc and file_digest(grandqc),
            }
            stage = self.stages.run("labels", inputs | ({"places": own} if own else {}), compute)
            labels = Labels.load(stage.folder, view)
            if own:
                return Sample(row, labels, stage.key, pseudo=True, places=own, soft=True)
            boxes = first_choices(labels.boxes)
            labels = replace(labels, boxes=replace(boxes, scores=np.ones(len(boxes))))
            key = stage.key if pseudo.teach_classes else f"{stage.key} without classes"
            return Sample(row, labels, key, True, pseudo.teach_classes)

        in_order = sorted(teachers, key=lambda pair: pair[1].key)  # Each teacher is loaded once.
        labelled = {sample.row: sample for sample in each(label_one, in_order, description)}
        return [labelled[row] for row, _ in teachers]
