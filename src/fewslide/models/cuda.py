"""Whether the installed PyTorch can run on the machine's CUDA card."""

import re
import warnings

import torch


def missing_kernels() -> str | None:
    """Return why PyTorch cannot run on the card that it finds, or None if it can.

    `torch.cuda.is_available` is true for any card with a driver, even one that PyTorch was not built for.
    """
    with warnings.catch_warnings(action="ignore"):  # PyTorch would give the same news at length.
        targets = torch.cuda.get_arch_list()
        if not targets:
            return None
        if torch.version.hip:
            card = torch.cuda.get_device_properties().gcnArchName.partition(":")[0]
            fits = any(target.partition(":")[0] == card or "generic" in target for target in targets)
        else:
            capability = torch.cuda.get_device_capability()
            card = "sm_{}{}".format(*capability)
            fits = any(_runs_on(target, capability) for target in targets)
    if fits:
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} ({card}), "
        f"only for {', '.join(targets)}. Another build of PyTorch may have them (see docs/install.md)."
    )


def _runs_on(target: str, capability: tuple[int, int]) -> bool:
    """Return whether code built for a target, such as sm_86 or compute_90, runs on a card.

    Machine code (sm) runs on later cards of the same major version, and PTX (compute) on all later cards.
    The suffix "a" ties either to one version, and "f" to one major version.
    """
    parts = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", target)
    if not parts:
        return True
    kind, major, minor, suffix = parts.groups()
    built_for = int(major), int(minor)
    if suffix == "a":
        return capability == built_for
    return capability >= built_for and (capability[0] == built_for[0] or (kind == "compute" and not suffix))
