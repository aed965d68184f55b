"""The processor to use, with the precision and memory layout that are fastest on it."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from fewslide.errors import InputError

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Device:
    name: str
    bf16: bool

    @classmethod
    def choose(cls, name: str = "auto") -> "Device":
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if name == "auto":
            name = next(kind for kind, found in present.items() if found)
        if not present.get(name):
            raise InputError(f"PyTorch finds no {name} device on this machine. Use the device 'auto'.")
        # Where bf16 has to be emulated it is slower than fp32.
        if name == "cuda":
            return cls(name, torch.cuda.is_bf16_supported(including_emulation=False))
        _keep_freed_memory()
        abilities = torch.cpu.get_capabilities()
        return cls(name, name == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16")))

    @property
    def _layout(self) -> torch.memory_format:
        return torch.contiguous_format if self.name == "mps" else torch.channels_last

    def place(self, module: M) -> M:
        return module.to(self.name, memory_format=self._layout)  # type: ignore[call-overload]

    def images(self, pixels: np.ndarray) -> torch.Tensor:
        """(B, H, W, 3) uint8 to (B, 3, H, W) floats from 0 to 1."""
        batch = torch.tensor(pixels, device=self.name).permute(0, 3, 1, 2)
        return batch.contiguous(memory_format=self._layout).float().div_(255)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.name if self.bf16 else "cpu", torch.bfloat16, enabled=self.bf16)


def on_cpu(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A copy that safetensors can save."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }


def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps each activation anew, with a fault a page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 1 << 29)
