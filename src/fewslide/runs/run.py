"""What a recipe works with: the cohort's parts, and the stages that train a model and label slides."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.cohort.cohort import Cohort, slide_key
from fewslide.files import digest, file_digest, read_json, write_json
from fewslide.flags.appearance import usual_ranges
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import score_slides
from fewslide.models.bundle import CONFIG, WEIGHTS, Model, ModelConfig
from fewslide.models.device import Device
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import Encoder
from fewslide.models.provenance import Provenance
from fewslide.models.swarm_file import SwarmFile
from fewslide.planning.plan import Plan, make_plan
from fewslide.runs.earlier import EarlierModel
from fewslide.runs.fitting import Job, TrainedModel, fit
from fewslide.runs.labelling import clean_tissue
from fewslide.slides.artefacts import grandqc_path
from fewslide.slides.grid import Window
from fewslide.slides.rasters import Without
from fewslide.slides.tissue import find_tissue
from fewslide.stages.cache import Stages, each
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import MetricState, Task
from fewslide.tasks.samples import Sample
from fewslide.training import replicas
from fewslide.training.steps import Styles
from fewslide.version import VERSION

SOFT_CONFIDENCE = 0.02
"""The lowest score that a soft label keeps."""


class Teacher(Protocol):
    @property
    def key(self) -> str: ...

    def load(self) -> Model: ...


@dataclass(frozen=True, eq=False)
class Run:
    """All that a recipe may use. It holds no test row, and no unannotated slide of a validation case."""

    study: Study
    stages: Stages
    plan: Plan
    annotated: list[Sample]
    validation: list[Sample]
    unannotated: list[Row]
    swarms: Sequence[SwarmFile] = ()
    styles: Styles | None = None
    """If set, every model also trains on tiles that are translated to the other sites."""
    earlier: EarlierModel | None = None
    """If set, networks start from this model, and not from pretrained weights."""

    @classmethod
    def planned(cls, study: Study, cohort: Cohort, stages: Stages, swarms: Sequence[SwarmFile] = ()) -> Run:
        """Make the plan, and sort the cohort's train rows by it."""
        plan, sites = _plan(study.settings, cohort, stages, swarms), study.settings.adapt_sites
        held_out = set(plan.validation_cases)
        scattered = [sample.row for sample in cohort.annotated if sample.labels.is_scattered]
        unannotated = [row for row in cohort.unannotated + scattered if sites is None or row.site in sites]
        held_out_samples = [sample for sample in cohort.annotated if sample.row.case in held_out]
        return cls(
            study,
            stages,
            plan,
            annotated=[sample for sample in cohort.annotated if sample.row.case not in held_out],
            validation=[s for s in held_out_samples if s.labels.is_strokes_only or not s.labels.is_scattered],
            unannotated=[row for row in unannotated if row.case not in held_out],
            swarms=swarms,
        )

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def task(self) -> Task:
        return TASKS[self.settings.task]

    @property
    def device(self) -> Device:
        """The device of the current process. On a cluster it differs from the driver's."""
        return Device.choose(self.settings.device)

    @cached_property
    def encoder(self) -> Encoder:
        network = self.settings.network
        if self.earlier:
            return Encoder(self.earlier.config.encoder, None)
        if network.is_yolo:
            return Encoder(EncoderSpec(architecture=network.architecture, licence="AGPL-3.0"), None)
        return Encoder.find(network.encoder, network.pretrained, self.study.folder)

    @cached_property
    def frozen_encoder(self) -> Encoder:
        """The encoder of the signatures and the ridge experts."""
        if self.earlier and (inherited := self.earlier.frozen_encoder):
            return inherited
        return Encoder.find(self.settings.encoder, self.settings.network.pretrained, self.study.folder)

    @cached_property
    def config(self) -> ModelConfig:
        settings, prediction = self.settings, self.plan.prediction
        assert prediction.window and prediction.overlap is not None
        config = ModelConfig(
            task=settings.task,
            classes=settings.classes,
            colours=self.task.colours(settings),
            mpp=settings.mpp,
            architecture=settings.network.architecture,
            encoder=self.encoder.spec,
            max_stride=self.earlier.config.max_stride if self.earlier else self.plan.max_stride,
            window=prediction.window,
            overlap=prediction.overlap,
            scales=prediction.scales,
            tissue=settings.tissue,
            nms_iou=prediction.nms_iou,
            outlines=self.plan.outlines,
        )
        return self._with_earlier_calibration(config)

    def _with_earlier_calibration(self, config: ModelConfig) -> ModelConfig:
        """With no case to calibrate on, the earlier model's threshold is a better guess than the default."""
        if self.validation or not self.earlier:
            return config
        return self.task.continuing.with_calibration_of(self.earlier.config, config)

    def fit(
        self, name: str, samples: Sequence[Sample], changes: Mapping[str, Any] = {}, **options: Any
    ) -> TrainedModel:
        """Train a model. `changes` alter the planned training settings, and `options` are fields of Job."""
        job = Job(
            self.config,
            self.plan.training.model_copy(update=changes),
            samples,
            self.validation,
            earlier=self.earlier,
            styles=self.styles,
        )
        job = replace(job, **options)
        if self.earlier:
            self.earlier.require_near(job.config.mpp)

        def compute(folder: Path) -> None:
            model = fit(job, self.settings, self.encoder, self.device, name, folder)
            if replicas.is_first():
                self.calibrate(model, job.validation).save(folder)

        inputs, replicable = job.inputs(self.settings, self.encoder), not self.settings.network.is_yolo
        return TrainedModel(
            self.stages.run("model", inputs, compute, version=3, replicable=replicable), name, job.rows
        )

    def with_provenance(self, trained: TrainedModel, rows: Collection[Row]) -> TrainedModel:
        """Return a copy of the model that records its training slides' fingerprints and appearance."""
        earlier = self.earlier and self.earlier.record

        def compute(folder: Path) -> None:
            for name in (CONFIG, WEIGHTS):
                shutil.copyfile(trained.stage.folder / name, folder / name)
            appearance = usual_ranges(rows, trained.config())
            own = Provenance.of([row.slide for row in rows], bool(self.swarms), appearance)
            (own.after(earlier.provenance, earlier.slide_keys) if earlier else own).add_to(folder)

        inputs = {"model": trained.key, "slides": digest(sorted(map(slide_key, rows))), "fewslide": VERSION}
        if earlier:
            inputs["earlier_slides"] = digest(sorted(earlier.slide_keys))
        return TrainedModel(
            self.stages.run("release", inputs, compute, version=3), trained.name, frozenset(rows)
        )

    def calibrate(self, model: Model, validation: Sequence[Sample]) -> Model:
        """Return the model with the task's calibration, such as a detector's threshold."""

        def validate() -> list[MetricState]:
            return [
                item.state for item in score_slides(Predictor(model, self.device), validation, "Calibrating")
            ]

        config, totals = self._with_earlier_calibration(model.config), np.array(self.plan.class_totals)
        return Model(self.task.calibration.calibrated(config, validate, totals), model.network)

    def steps(self, share: float) -> dict[str, Any]:
        """Return the setting for `share` of the planned steps, or {} if the plan counts epochs."""
        planned = self.plan.training.steps
        return {"steps": max(round(planned * share), 1)} if planned else {}

    def fit_student(self, name: str, labelled: Sequence[Sample], teacher: TrainedModel) -> TrainedModel:
        """Train a student on annotations and pseudo-labels. Its steps follow the annotated area alone."""
        pseudo = self.settings.pseudo
        changes, start = self.steps(pseudo.step_share), None
        if pseudo.from_teacher:
            changes["learning_rate"], start = self.plan.training.learning_rate * pseudo.rate_share, teacher
        return self.fit(name, [*self.annotated, *labelled], changes, start=start, pseudo_share=pseudo.share)

    def tissue(self, row: Row) -> Sample:
        """Return a sample whose only label is the slide's tissue mask."""
        area = find_tissue(row.slide, self.settings.tissue)
        return Sample(row, Labels(area), digest([slide_key(row), self.settings.tissue]), pseudo=True)

    def label(
        self,
        teachers: Sequence[tuple[Row, Teacher]],
        description: str = "Pseudo-labelling",
        places: Mapping[Row, tuple[Window, ...]] | None = None,
        grid: tuple[int, int] | None = None,
    ) -> list[Sample]:
        """Pseudo-label each slide with its teacher, on tissue and away from artefacts.

        With `places`, which are windows of the side and overlap `grid`, the labels are soft and lie there.
        """
        pseudo, loaded = self.settings.pseudo, dict[str, Predictor]()
        marked = {sample.row: sample for sample in self.annotated}

        def predictor(teacher: Teacher) -> Predictor:
            if teacher.key not in loaded:
                loaded.clear()
                model = teacher.load()
                tiling = {"window": grid[0], "overlap": grid[1], "scales": [1]} if grid else {}
                model.config = model.config.model_copy(update=tiling)
                loaded[teacher.key] = Predictor(model, self.device)
            return loaded[teacher.key]

        def label_one(pair: tuple[Row, Teacher]) -> Sample:
            row, teacher = pair
            view, own = row.slide.at(self.settings.mpp), places[row] if places else None
            grandqc = grandqc_path(row.slide, self.study.grandqc)

            def compute(folder: Path) -> None:
                wanted = clean_tissue(view, self.settings, grandqc, own)
                if row in marked:  # A teacher must not contradict a person.
                    wanted = Without(wanted, marked[row].labels.area)
                limits = (SOFT_CONFIDENCE, 0) if own else (pseudo.threshold, pseudo.max_windows)
                predictor(teacher).predict(row.slide, wanted, *limits, only=own).save(folder, view)

            inputs = pseudo.model_dump(include={"threshold", "max_windows", "artefacts"})
            inputs |= {
                "slide": slide_key(row),
                "teacher": teacher.key,
                "grandqc": grandqc and file_digest(grandqc),
                "places": own,
                "grid": grid,
                "marks": row in marked and marked[row].key,
            }
            stage = self.stages.run("labels", inputs, compute, version=2)
            labels = Labels.load(stage.folder, view)
            if own:
                return Sample(row, labels, stage.key, pseudo=True, places=own, soft=True)
            boxes = self.task.labels.without_runners_up(labels).boxes
            labels = replace(labels, boxes=replace(boxes, scores=np.ones(len(boxes))))
            key = stage.key if pseudo.teach_classes else f"{stage.key} without classes"
            return Sample(row, labels, key, True, pseudo.teach_classes)

        in_order = sorted(teachers, key=lambda pair: pair[1].key)  # Each teacher is loaded once.
        labelled = {sample.row: sample for sample in each(label_one, in_order, description)}
        return [labelled[row] for row, _ in teachers]


def _plan(settings: Settings, cohort: Cohort, stages: Stages, swarms: Sequence[SwarmFile]) -> Plan:
    """Return the run's plan. The device is not an input, so a run resumed elsewhere keeps its plan."""
    inputs = settings.model_dump(
        include={"task", "mpp", "seed", "validation_share", "training", "prediction"}
    )
    inputs |= {
        "samples": [[sample.key, sample.row.case] for sample in cohort.annotated],
        "unfit_to_score": sorted(cohort.unfit_to_score()),
        "seen": sorted(cohort.seen),
        "swarms": [swarm.key for swarm in swarms],
    }

    def compute(folder: Path) -> None:
        plan = make_plan(settings, cohort, Device.choose(settings.device), swarms)
        write_json(folder / "plan.json", plan.model_dump())

    return Plan(**read_json(stages.run("plan", inputs, compute, version=3).folder / "plan.json"))
