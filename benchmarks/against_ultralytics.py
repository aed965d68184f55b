"""Whole commands on slides of cells: SAHI and fewslide with one YOLOv8n, and fewslide's default model."""

import argparse
import csv
import tempfile
from pathlib import Path

from measure import run, run_command, threads, warm_up
from mosaic import kept_mosaic

from fewslide.models.bundle import read_config

PEERS = Path(__file__).parent / "peers"


def race(options, mm2, out):
    config = read_config(options.yolo)
    slide = kept_mosaic(options.slides or out, options.study, mm2, config.mpp)
    print(f"{mm2:g} mm², with OMP_NUM_THREADS={threads()}", flush=True)
    warm_up(slide, options.default, options.study)
    peers, tiling = {}, (config.window, config.overlap, config.confidence, config.nms_iou)
    for name, weights in peer_weights(options).items():
        peers[name] = run(options.python, PEERS / "detect.py", weights, slide, *tiling, out / "peer")
        print(f"{name}: {peers[name]}; {len((out / 'peer').read_bytes().splitlines())} objects", flush=True)
    arms = [("default", options.default, {}), ("YOLOv8n", options.yolo, {})]
    arms += [(f"{arm} in fp32", model, {"FEWSLIDE_FP32": "1"}) for arm, model, _ in arms if options.fp32]
    for arm, model, environment in arms:
        own = run_command("predict", model, slide, "--out", out / arm, **environment)
        with (out / arm / "summary.csv").open(encoding="utf-8-sig") as file:
            count = sum(int(row["objects"]) for row in csv.DictReader(file))
        ratios = "; ".join(f"{peer.seconds / own.seconds:.2f}x {name}" for name, peer in peers.items())
        print(f"fewslide, {arm}: {own}; {count} objects; {ratios}", flush=True)


def peer_weights(options):
    """Return the weights for each of SAHI's arms. Their export to OpenVINO is done once, and is not timed."""
    weights = options.yolo / "run/weights/last.pt"
    if not options.openvino:
        return {"SAHI": weights}
    exported = weights.with_name("last_openvino_model")
    if not exported.exists():
        run(options.python, PEERS / "export.py", weights, read_config(options.yolo).window)
    return {"SAHI": weights, "SAHI on OpenVINO": exported}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="Of an environment with peers/requirements.txt.")
    parser.add_argument("study", type=Path)
    parser.add_argument("yolo", type=Path, help="The folder that yolo_training.py wrote.")
    parser.add_argument("default", type=Path)
    parser.add_argument("--mm2", type=float, nargs="+", default=[15, 100], help="Of tissue, for each slide.")
    parser.add_argument("--slides", type=Path, help="A folder in which generated slides are kept for reuse.")
    parser.add_argument(
        "--openvino", action="store_true", help="Also SAHI with weights exported to OpenVINO."
    )
    parser.add_argument("--fp32", action="store_true", help="Also with fewslide held to fp32.")
    options = parser.parse_args()
    for mm2 in options.mm2:
        with tempfile.TemporaryDirectory() as out:
            race(options, mm2, Path(out))


if __name__ == "__main__":
    main()
