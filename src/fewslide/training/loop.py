"""The training loop. Every random draw follows from the seed and the step, so a resumed run is exact."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from fewslide.errors import InputError
from fewslide.files import atomic
from fewslide.models.device import Device, on_cpu
from fewslide.progress import track
from fewslide.threads import prefetch
from fewslide.training import replicas

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SECONDS = 30.0


class Step(Protocol):
    """One kind of training. All of its state lies in `modules` and `optimizers`."""

    modules: nn.ModuleDict
    optimizers: list[torch.optim.Optimizer]
    device: Device

    def draw(self, index: int, rng: np.random.Generator) -> Any:
        """Return the batch for step `index`. It may be called early, on another thread."""

    def update(self, batch: Any, progress: float) -> Tensor:
        """Learn from the batch, and return the loss. `progress` runs from 0 to 1."""

    def validate(self) -> float | None:
        """Return a score on held-out data, higher being better, or None if there is no such data."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    check_every: int
    rate: Callable[[int], float]
    """The learning rate at each step."""
    keep_best: bool = False
    patience: int | None = None
    """Stop after this many checks without a better score."""


@dataclass
class History:
    steps: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    checks: list[tuple[int, float]] = field(default_factory=list)
    kept_step: int = 0

    def checks_since_best(self) -> int:
        """Return the number of checks since the best one. Of equal scores, the latest is the best."""
        return int(np.argmax([score for _, score in reversed(self.checks)]))


def cosine(peak: float, steps: int) -> Callable[[int], float]:
    warm_up = max(steps // 20, 1)
    return lambda step: peak * min((step + 1) / warm_up, 1) * (1 + math.cos(math.pi * step / steps)) / 2


def stepped(peak: float, every: int) -> Callable[[int], float]:
    """Return the rates of PyTorch's StepLR with its default factor."""
    return lambda step: peak * 0.1 ** (step // every)


def train(step: Step, schedule: Schedule, seed: int, folder: Path, description: str) -> History:
    """Train `step.modules`, resuming from a checkpoint in `folder` if there is one."""
    history, best = _resume(step, folder / CHECKPOINT)
    indices = range(history.steps[-1] if history.steps else 0, schedule.steps)
    batches = prefetch(
        lambda index: step.draw(index, np.random.default_rng([seed, index])), indices, step.device.readers
    )
    log_every = math.gcd(schedule.check_every, max(schedule.steps // 100, 1))
    losses: list[Tensor] = []
    saved_at = time.monotonic()
    for index, batch in zip(track(indices, description), batches, strict=True):
        torch.manual_seed(seed * 1_000_003 + index)
        for group in (group for optimizer in step.optimizers for group in optimizer.param_groups):
            group["lr"] = schedule.rate(index) * group.get("rate_share", 1)
        losses.append(step.update(batch, index / schedule.steps).detach())
        done = index + 1
        if done % log_every and done < schedule.steps:
            continue
        history.steps.append(done)
        history.losses.append(float(torch.stack(losses).mean()))
        losses.clear()
        if not math.isfinite(history.losses[-1]):
            raise InputError(f"{description} diverged at step {done}. Lower the learning rate.")
        if (done % schedule.check_every == 0 or done == schedule.steps) and (
            score := step.validate()
        ) is not None:
            history.checks.append((done, score))
            if schedule.keep_best and history.checks_since_best() == 0:
                best, history.kept_step = on_cpu(step.modules.state_dict()), done
            if schedule.patience is not None and history.checks_since_best() >= schedule.patience:
                break
        if replicas.is_first() and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            _save(step, history, best, folder / CHECKPOINT)
            saved_at = time.monotonic()
    if best:
        step.modules.load_state_dict(best)
    else:
        history.kept_step = history.steps[-1]
    return history


def _save(step: Step, history: History, best: dict[str, Tensor], path: Path) -> None:
    tensors = {f"now/{key}": value for key, value in step.modules.state_dict().items()}
    tensors |= {f"best/{key}": value for key, value in best.items()}
    for number, optimizer in enumerate(step.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": value for name, value in state.items()}
    with atomic(path) as temporary:
        save_file(on_cpu(tensors), temporary, {"history": json.dumps(asdict(history))})


def _resume(step: Step, path: Path) -> tuple[History, dict[str, Tensor]]:
    if not path.exists():
        return History(), {}
    tensors = on_cpu(load_file(path))  # A copy, since Windows cannot replace a file that is still mapped.

    def under(prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    step.modules.load_state_dict(under("now/"))
    for number, optimizer in enumerate(step.optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in under(f"{number}/").items():
            index, name = key.split("/")
            # A fused optimiser needs its moments laid out in memory like their parameters.
            laid_out = value if name == "step" else torch.empty_like(parameters[int(index)]).copy_(value)
            state.setdefault(int(index), {})[name] = laid_out
        optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
    with safe_open(path, "pt") as file:
        return History(**json.loads(file.metadata()["history"])), under("best/")
