"""The time of each quick command, through the CLI and through the API in a process that has imported it."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from measure import run_command
from mosaic import write_mosaic

import fewslide


def many_slides(folder, study, count):
    """Pyramids of 16 mm², of which ten are annotated. Bytes added at the end make each another slide."""
    folder.mkdir()
    write_mosaic(folder / "0.svs", study, 8192, 0.5, 2)
    shapes = ",".join(
        f'{{"type":"Feature","properties":{{"classification":{{"name":"{name}"}}}},"geometry":'
        f'{{"type":"Polygon","coordinates":[[[{x},0],[{x + 900},0],[{x},900],[{x},0]]]}}}}'
        for name, x in (("Tumor", 0), ("Stroma", 1000))
    )
    for number in range(1, count):
        (folder / f"{number}.svs").write_bytes((folder / "0.svs").read_bytes() + bytes(number))
    for number in range(10):
        (folder / f"{number}.geojson").write_text(f"[{shapes}]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("run", type=Path, help="A finished run of that study, with the default settings.")
    options = parser.parse_args()
    study, run = options.study, options.run
    print(f"--help: {min(run_command('--help').seconds for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as name:
        lab, out, small = Path(name) / "lab", Path(name) / "out", Path(name) / "small.svs"
        many_slides(lab, study, 1000)
        write_mosaic(small, study, 3072, 0.5, 10)
        calls = {
            "init, 1,000 slides": ("init", [lab]),
            "check, 1,000 slides": ("check", [lab, "--out", out]),
            "predict, 2.4 mm²": ("predict", [run, small, "--out", out]),
            "train, all stages done": ("train", [study, "--out", run]),
            "evaluate": ("evaluate", [run, study, "--out", out]),
            "explain": ("explain", [run, study, "--out", out]),
            "export": ("export", [run, "--out", out]),
            "swarm export": ("swarm export", [run, "--out", out / "a.swarm"]),
        }
        for label, (command, words) in calls.items():
            shutil.rmtree(out, ignore_errors=True)
            by_cli = run_command(*command.split(), *words)
            shutil.rmtree(out, ignore_errors=True)
            if command == "init":
                for written in ("slides.csv", "study.toml"):
                    (lab / written).unlink()
            function, start = getattr(fewslide, command.replace(" ", "_")), time.perf_counter()
            function(*(word for word in words if word != "--out"))
            print(f"{label}: CLI {by_cli}; API {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
