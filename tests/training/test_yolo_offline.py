"""Fails if a release of Ultralytics no longer goes through the names that `kept_offline` patches."""

import json
import socket
from unittest.mock import Mock

import pytest
from helpers import noise
from PIL import Image

from fewslide.errors import InputError

yolo = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)


def test_the_trainer_starts_no_tracker_and_fetches_no_font(tmp_path, monkeypatch):
    from ultralytics.data import utils
    from ultralytics.utils import callbacks

    network = Mock(side_effect=OSError)
    monkeypatch.setattr(socket, "getaddrinfo", network)
    monkeypatch.setattr(socket.socket, "connect", network)
    (tmp_path / "images").mkdir()
    Image.fromarray(noise((32, 32))).save(tmp_path / "images/a.jpg")
    data = tmp_path / "data.yaml"
    data.write_text(json.dumps({"path": str(tmp_path), "train": "images", "val": "images", "nc": 1}))
    options = {"model": "yolov8n.yaml", "data": str(data), "save_dir": str(tmp_path / "run"), "device": "cpu"}

    with yolo.kept_offline():
        trainer = yolo.DetectionTrainer(overrides=options)
        callbacks.add_integration_callbacks.assert_called()
        utils.check_font.assert_called()

    modules = {callback.__module__ for event in trainer.callbacks.values() for callback in event}
    assert modules == {"ultralytics.utils.callbacks.base"}
    network.assert_not_called()
