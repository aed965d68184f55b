"""Deal a study's training cases out to three hospitals. Each trains alone; then the first takes up swarms."""

import argparse
from dataclasses import replace
from pathlib import Path

from studies import write_study

import fewslide
from fewslide.loading.study import load_study

HOSPITALS = 3


def dealt(rows):
    """The annotated cases in turn, and the others likewise. Every hospital has all the test rows."""
    place = {}
    for annotated in (True, False):
        cases = sorted(
            {row.case for row in rows if row.split == "train" and bool(row.annotations) == annotated}
        )
        place |= {case: index % HOSPITALS for index, case in enumerate(cases)}
    return [[row for row in rows if place.get(row.case, number) == number] for number in range(HOSPITALS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", help="The names of the arms to run.")
    options = parser.parse_args()
    out, rows = options.out.resolve(), load_study(options.study).rows
    hospitals, swarms = dealt(rows), [str(out / f"alone-{number}.swarm") for number in range(HOSPITALS)]
    bare = [row if row.split == "test" else replace(row, annotations=None) for row in hospitals[0]]
    arms = {f"alone-{number}": (own, []) for number, own in enumerate(hospitals)}
    arms |= {"with-swarms": (hospitals[0], swarms[1:]), "swarms-only": (bare, swarms), "pooled": (rows, [])}
    for name in options.only or arms:
        own, listed = arms[name]
        for swarm in map(Path, listed):
            fewslide.swarm_export(swarm.with_suffix("") / "run", swarm)
        study = write_study(options.study, own, out / name)
        result = fewslide.train(study, out / name / "run", settings={"swarms": listed} if listed else {})
        scores = {name: (s["dice"], s["interval"]) for name, s in result.metrics["test"]["classes"].items()}
        print(name, scores, result.metrics["auto"], flush=True)


if __name__ == "__main__":
    main()
