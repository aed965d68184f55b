"""Ultralytics' export to OpenVINO, beside the weights: python export.py WEIGHTS WINDOW"""

import sys

from ultralytics import YOLO

sys.modules["openvino_telemetry"] = None
YOLO(sys.argv[1]).export(format="openvino", imgsz=int(sys.argv[2]))
