"""Why replicas pool their batch statistics themselves. Their training is in stages/test_ray.py."""

import pytest
import torch
from torch import nn

from fewslide.training.replicas import joined


def test_pytorchs_sync_batch_norm_cannot_train_on_a_cpu(tmp_path):
    """Once this fails, SyncBatchNorm can replace the pooled statistics in training/replicas.py."""
    with (
        joined(tmp_path / "meeting", 0, 1, "cpu", loopback=True),
        pytest.raises(ValueError, match="to be on GPU"),
    ):
        nn.SyncBatchNorm(3)(torch.rand(2, 3, 4, 4))
