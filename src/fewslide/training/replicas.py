"""One training in several processes, by PyTorch's DistributedDataParallel, with the result of one process.

Each replica cuts its share of a batch and runs the network on that share. The tiles, the batch statistics
and the outputs are pooled, so that the augmentation and the loss are those of the whole batch.
With one process, all of this does nothing.
"""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fewslide.errors import InputError
from fewslide.models.device import resolve_device

_joined = False


@contextmanager
def joined(rendezvous: Path, rank: int, count: int, device: str, loopback: bool) -> Iterator[None]:
    """Join the replicas' process group. They meet through `rendezvous`, a new file in a shared folder."""
    global _joined
    backend = "cpu:gloo,cuda:nccl" if resolve_device(device) == "cuda" else "gloo"
    own = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with patch.dict(os.environ, {"GLOO_SOCKET_IFNAME": own, "NCCL_SOCKET_IFNAME": own} if loopback else {}):
        store = distributed.FileStore(
            str(rendezvous), count
        )  # PyTorch would not decode the %20 in a file URL.
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
        _joined = True
        try:
            yield
        finally:
            _joined = False
            distributed.destroy_process_group()


def is_first() -> bool:
    """Return whether this is the first replica, which alone writes files."""
    return not _joined or distributed.get_rank() == 0


def own_share(count: int) -> slice:
    if not _joined:
        return slice(0, count)
    rank, replicas = distributed.get_rank(), distributed.get_world_size()
    return slice(count * rank // replicas, count * (rank + 1) // replicas)


def pooled[T](items: Sequence[T | None]) -> list[T]:
    """Gather the replicas' lists, taking each item from the first replica that has it."""
    lists: list[Any] = [items]
    if _joined:
        lists *= distributed.get_world_size()
        distributed.all_gather_object(lists, items)
    return [next((item for item in column if item is not None), None) for column in zip(*lists, strict=True)]  # type: ignore[misc]


def replicated(network: nn.Module, batch: int) -> Callable[[Tensor], Any]:
    """Wrap the network so that each replica runs its part of a batch, and gets the whole output."""
    if not _joined:
        return network
    if batch < distributed.get_world_size():
        raise InputError(f"A batch of {batch} tiles is too small for so many replicas. Raise training.batch.")
    parallel = nn.parallel.DistributedDataParallel(
        network, broadcast_buffers=False, find_unused_parameters=True
    )

    def forward(images: Tensor) -> Any:
        share = own_share(len(images))
        with _PooledStatistics():
            output = parallel(images[share])
        parts = [output] if isinstance(output, Tensor) else output
        whole = [_Sum.apply(_placed(part.float(), share, len(images))) for part in parts]
        return whole[0] if isinstance(output, Tensor) else type(output)(*whole)

    return forward


def _placed(part: Tensor, share: slice, count: int) -> Tensor:
    return functional.pad(part, (0, 0) * (part.dim() - 1) + (share.start, count - share.stop))


class _Sum(torch.autograd.Function):
    """Sums over the replicas. Gradients are summed too, which undoes DistributedDataParallel's averaging."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


class _PooledStatistics(TorchFunctionMode):
    """Batch statistics over all replicas.

    PyTorch's SyncBatchNorm cannot do this job: it raises a ValueError on a CPU, where replicas run too.
    A test fails once that changes.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return _batch_norm(*args, **kwargs)
        return func(*args, **(kwargs or {}))


def _batch_norm(
    maps: Tensor,
    means: Tensor,
    variances: Tensor,
    weight: Tensor,
    bias: Tensor,
    momentum: float,
    eps: float,
    **_: Any,
) -> Tensor:
    values, axes = maps.float(), (0, 2, 3)
    totals = _Sum.apply(functional.pad(values.sum(axes), (0, 1), value=values[:, 0].numel()))
    mean, count = totals[:-1] / totals[-1], totals[-1].detach()
    centred = values - mean[:, None, None]
    variance = _Sum.apply(centred.square().sum(axes)) / count
    means.lerp_(mean.detach(), momentum)
    variances.lerp_(variance.detach() * count / (count - 1), momentum)
    return (centred * (weight * (variance + eps).rsqrt())[:, None, None] + bias[:, None, None]).to(maps.dtype)
