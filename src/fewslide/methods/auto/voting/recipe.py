"""`auto` for large objects: a head on the frozen encoder self-trains on windows that are encoded once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from fewslide.annotations.radii import RAYS
from fewslide.cohort.cohort import amounts, by_case, slide_key
from fewslide.files import read_json, write_json
from fewslide.methods.auto.validation_gate import MARGIN
from fewslide.methods.auto.voting import head_training
from fewslide.methods.auto.voting.feature_bank import BEST_PX, FeatureBank
from fewslide.methods.base import Outcome
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import CONFIG, Model, ModelConfig
from fewslide.models.device import on_cpu
from fewslide.models.encoder_graph import has_graph
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.tile_encoder import TILE
from fewslide.planning.plan import Plan
from fewslide.progress import say
from fewslide.runs.fitting import TrainedModel, save_history
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.tasks.detection.calibration import calibrated, calibrated_on
from fewslide.tasks.detection.settings import VOTING
from fewslide.tasks.detection.training import object_sizes
from fewslide.tasks.detection.voting_detector import VotingDetector, VotingHead
from fewslide.tasks.samples import Sample
from fewslide.training.loop import Schedule, cosine, train

HEAD, SCORE = "head.safetensors", "score.json"
STEPS = 400
LEARNING_RATE = 3e-3
SUITED_PX = 40, 80
"""The range of median sizes that suits the encoder. Other studies are resampled into it."""
LARGEST_PX = 320
WINDOW_TILES = 6


def head_steps(settings: Settings, plan: Plan) -> int:
    return max(round((settings.training.steps or STEPS * plan.speed) * plan.effort), 1)


def self_train(heads: Heads) -> Outcome:
    """Self-train in two rounds. The validation cases check the first, and teach in the second."""
    say(f"Training the voting detector, at {heads.config.mpp:g} µm/px.")
    has_pool, supervised = bool(heads.bank.pool), heads.supervised
    student = heads.fit("Student", start=supervised, teaches=True) if has_pool else supervised
    before, after = heads.score(supervised), heads.score(student)
    hurt = before is not None and after is not None and before > after + MARGIN
    best = supervised if hurt else student
    final = heads.fit("Final model", start=best, teaches=has_pool and not hurt, is_final=True)
    findings = {
        "detector": VOTING,
        "supervised": before,
        "student": after if has_pool else None,
        "unannotated_used": has_pool and not hurt,
        "shared_experts": 0,
    }
    trainings = list(dict.fromkeys([supervised, student, final]))
    labelled = heads.bank.load_pool_labels(final.stage) if findings["unannotated_used"] else []
    return Outcome(heads.whole_model(final), trainings, labelled, heads.whole_model(best), {"auto": findings})


@dataclass(frozen=True, eq=False)
class Heads:
    """The stages that train the head. They store the head alone, since the encoder may take gigabytes."""

    run: Run
    encoder: Frozen[PatchFeatures]

    @cached_property
    def bank(self) -> FeatureBank:
        sizes = object_sizes(self.run.annotated + self.run.validation, self.run.settings.mpp)
        median, large = np.percentile(sizes, [50, 98])
        scale = round(float(max(median / np.clip(median, *SUITED_PX), large / LARGEST_PX)), 2)
        typical = max(median, large * BEST_PX / LARGEST_PX)
        return FeatureBank(self.run, self.encoder, scale, float(typical))

    @cached_property
    def config(self) -> ModelConfig:
        run, scale, given = self.run, self.bank.scale, self.run.settings.prediction
        # Windows that overlap by whole tiles share them, and a graph then encodes each once.
        step = TILE if has_graph(run.frozen_encoder.spec) else 32
        overlap = (
            step * math.ceil(run.config.overlap / scale / step) if given.overlap is None else given.overlap
        )
        window = given.window or TILE * max(WINDOW_TILES, math.ceil(4 * overlap / TILE))
        changes = {
            "architecture": VOTING,
            "encoder": run.frozen_encoder.spec,
            "mpp": round(run.settings.mpp * scale, 6),
        }
        config = run.config.model_copy(
            update=changes | {"window": window, "overlap": min(overlap, window // 2)}
        )
        return calibrated(config, list, np.array(run.plan.class_totals))

    @cached_property
    def supervised(self) -> TrainedModel:
        return self.fit("Supervised")

    def fit(
        self, name: str, start: TrainedModel | None = None, teaches: bool = False, is_final: bool = False
    ) -> TrainedModel:
        """Train a head from `start`, which also labels the unannotated windows if it `teaches`.

        The final head learns from the validation cases too, so it keeps the calibration of `start`.
        """
        run, bank, seed = self.run, self.bank, self.run.settings.seed
        steps = head_steps(run.settings, run.plan)
        rate = LEARNING_RATE / (2 if start else 1)
        if run.earlier:
            run.earlier.require_near(self.config.mpp)

        def compute(folder: Path) -> None:
            tiles, head = bank.annotated + (bank.validation if is_final else []), self._head(start)
            if start and teaches:
                config = start.config()
                labelled = [head_training.pseudo_labelled(head, own, config) for own in bank.unannotated]
                bank.save_pool_labels(labelled, folder)
                tiles += labelled
            if not (start or run.earlier):
                head_training.standardise(head, tiles)
            step = head_training.HeadStep(head, tiles, len(run.settings.classes), run.device)
            save_history(train(step, Schedule(steps, steps, cosine(rate, steps)), seed, folder, name), folder)
            save_file(on_cpu(head.state_dict()), folder / HEAD)
            config, score = (start.config(), None) if start and is_final else self._validated(head)
            write_json(folder / CONFIG, config.model_dump())
            write_json(folder / SCORE, score)

        inputs = run.settings.model_dump(include={"seed": True, "pseudo": {"artefacts"}}) | {
            "config": self.config.model_dump(mode="json"),
            "encoder": run.frozen_encoder.identity,
            "samples": [[sample.key for sample in group] for group in (run.annotated, run.validation)],
            "pool": [[slide_key(row), places] for row, places in bank.pool.items()],
            "earlier": run.earlier and run.earlier.name,
            "styles": run.styles and run.styles.key,
            "grandqc": run.study.grandqc and str(run.study.grandqc),
            "training": [bank.budget, steps, start and start.key, teaches, is_final],
        }
        samples: Sequence[Sample] = run.annotated + run.validation
        rows = [*(sample.row for sample in samples), *bank.pool, *(run.styles.rows if run.styles else ())]
        return TrainedModel(run.stages.run("head", inputs, compute, version=4), name, frozenset(rows))

    def score(self, head: TrainedModel) -> float | None:
        """Return the head's mAP50 on restained and rescaled windows of the validation cases, if any."""
        return read_json(head.stage.folder / SCORE)

    def whole_model(self, head: TrainedModel) -> TrainedModel:
        def compute(folder: Path) -> None:
            network = VotingDetector(self.encoder(), len(self.config.classes), RAYS * self.config.outlines)
            network.head = self._head(head)
            Model(head.config(), network).save(folder)

        return replace(head, stage=self.run.stages.run("model", {"head": head.key}, compute, version=1))

    def _head(self, trained: TrainedModel | None) -> VotingHead:
        width = self.encoder().width
        torch.manual_seed(self.run.settings.seed)
        head = VotingHead(width, len(self.config.classes), RAYS * self.config.outlines)
        if trained:
            head.load_state_dict(load_file(trained.stage.folder / HEAD))
        elif self.run.earlier:
            self.run.earlier.load_into(head, self.config)
        return self.run.device.place(head)

    def _validated(self, head: VotingHead) -> tuple[ModelConfig, float | None]:
        if not self.bank.validation:
            return self.config, None
        matches = head_training.matches(head, self.bank.validation, self.config)
        score = mean_of_defined(matches.precision_curves().mean(axis=1))
        distinct = amounts(self.run.validation, self.run.settings)[:-1].round().astype(int)
        config, cases = calibrated_on(self.config, matches, distinct), len(by_case(self.run.validation))
        # Much of what one case asks for is that case's own, and does not hold at other hospitals.
        shifts = [round(shift * cases / (cases + 1), 4) for shift in config.class_shifts]
        return config.model_copy(update={"class_shifts": shifts}), None if math.isnan(score) else score
