"""The processor to use, with the precision and memory layout that are fastest on it."""

import ctypes
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fewslide.errors import InputError
from fewslide.models.lazy import LazyModule
from fewslide.threads import cpu_threads

if TYPE_CHECKING:
    import torch
else:
    torch = LazyModule("torch")

MAX_STREAMS = 8
GPU_BYTES_PER_PIXEL = 4096
"""An upper bound for the activations of our largest networks at inference, in fp32."""
MAX_BATCH_PIXELS = 16 * 1024**2
DEVICE_FILES = Path("/dev")
_LINUX_DRIVERS = "nvidia*", "nvgpu", "nvmap", "kfd", "dxg"
"""The device files of NVIDIA's cards and Jetson boards, of AMD's ROCm, and of any card under WSL."""
_WINDOWS_DRIVERS = "nvcuda.dll", "amdhip64*.dll"


@dataclass(frozen=True)
class Device:
    name: str
    bf16: bool
    threads: int = 1

    @classmethod
    def choose(cls, name: str = "auto") -> Device:
        name = resolve_device(name)
        # Where bf16 has to be emulated it is slower than fp32.
        if name == "cpu":
            abilities = torch.cpu.get_capabilities()
            return cls.cpu(bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16")))
        has_bf16 = name == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(name, has_bf16 and allows_low_precision(), cpu_threads())

    @classmethod
    def cpu(cls, has_bf16: bool) -> Device:
        """Return the CPU, without importing PyTorch."""
        _keep_freed_memory()
        return cls("cpu", has_bf16 and allows_low_precision(), cpu_threads())

    @property
    def readers(self) -> int:
        """How many threads prefetch windows: 0 where the network needs all the cores."""
        return 0 if self.name == "cpu" and self.threads <= 4 else min(self.threads, MAX_STREAMS)

    @property
    def streams(self) -> int:
        return min(self.threads, MAX_STREAMS) if self.name == "cpu" else 1

    def streams_for(self, batches: int) -> int:
        """Return how many threads should run the network. A CPU is fastest with a window for each core."""
        return 0 if self.streams == 1 or batches < 2 * self.streams else self.streams

    @contextmanager
    def in_streams(self, batches: int) -> Iterator[int]:
        """Yield `streams_for`, and give each of those threads its share of PyTorch's cores."""
        if not self.streams_for(batches):
            yield 0
            return
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads // self.streams)
        try:
            yield self.streams
        finally:
            torch.set_num_threads(before)

    def windows_at_once(self, side: int) -> int:
        """Return the batch size for prediction: 1, or on a GPU as many as fill half of its memory."""
        if self.name != "cuda":
            return 1
        room = torch.cuda.mem_get_info()[1] // 2 // GPU_BYTES_PER_PIXEL
        return max(min(room, MAX_BATCH_PIXELS) // side**2, 1)

    @property
    def _layout(self) -> torch.memory_format:
        return torch.contiguous_format if self.name == "mps" else torch.channels_last

    def place[M: torch.nn.Module](self, module: M) -> M:
        return module.to(self.name, memory_format=self._layout)  # type: ignore[call-overload]

    def images(self, pixels: np.ndarray) -> torch.Tensor:
        """Convert (B, H, W, 3) uint8 to (B, 3, H, W) floats from 0 to 1, on the device."""
        batch = self.tensor(pixels).permute(0, 3, 1, 2)
        return batch.contiguous(memory_format=self._layout).float().div_(255)

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """Copy an array to the device, through pinned memory so that a GPU computes meanwhile."""
        on_host = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        if self.name == "cuda":
            return on_host.pin_memory().to(self.name, non_blocking=True)
        return on_host.to(self.name)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.name if self.bf16 else "cpu", torch.bfloat16, enabled=self.bf16)


def allows_low_precision() -> bool:
    """Return whether bf16 and int8 may be used."""
    return os.environ.get("FEWSLIDE_FP32") != "1"


def is_cpu(name: str) -> bool:
    """Return whether a device's name leads to the CPU. PyTorch is loaded only if there may be a GPU."""
    if name == "cpu" or (name == "auto" and "torch" not in sys.modules and not _may_have_gpu()):
        return True
    return resolve_device(name) == "cpu"


def _may_have_gpu() -> bool:
    """Return False only if the machine has no driver through which PyTorch could reach a GPU."""
    if sys.platform == "linux":
        # NVIDIA's library makes its device files on first use, so the library counts too.
        files = (file for pattern in _LINUX_DRIVERS for file in DEVICE_FILES.glob(pattern))
        return any(files) or _can_load("libcuda.so.1")
    if sys.platform == "win32":
        system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        return any(any(system.glob(pattern)) for pattern in _WINDOWS_DRIVERS)
    return True


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def resolve_device(name: str) -> str:
    """Return "cuda", "mps" or "cpu": the one named, or for "auto" the first that PyTorch can run on."""
    from fewslide.models.cuda import missing_kernels  # It imports PyTorch.

    usable = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in ("auto", "cuda") and usable["cuda"] and (reason := missing_kernels()):
        if name == "cuda":
            raise InputError(f"{reason} Until then, use the device 'cpu'.")
        _note_once(f"the CPU is used. {reason}")
        return "cpu"
    if name == "auto":
        return next(kind for kind, found in usable.items() if found)
    if name == "cuda" and not torch.backends.cuda.is_built():
        raise InputError(
            f"PyTorch finds no cuda device, as {torch.__version__} is a build without CUDA. "
            "Install one with CUDA (see docs/install.md), or use the device 'auto'."
        )
    if not usable.get(name):
        raise InputError(f"PyTorch finds no {name} device on this machine. Use the device 'auto'.")
    return name


@cache
def _note_once(note: str) -> None:
    """Log a note as a warning, which Python programs see as well as the command line."""
    logging.getLogger(__name__).warning("Note: %s", note)


def on_cpu(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return a contiguous CPU copy of the tensors, which safetensors can save."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }


def release_freed_memory() -> None:
    """Return to the system the memory that `_keep_freed_memory` made glibc hold."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps each activation anew, with a fault a page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 1 << 29)
