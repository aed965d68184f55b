"""`fewslide merge-reviews`."""

from collections.abc import Sequence
from pathlib import Path

from fewslide.errors import InputError, located
from fewslide.evidence.ratings import read_ratings, table
from fewslide.files import OutputFolder, read_json
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.report.review import merged_page

NAME = "merged-reviews"


def merge_reviews(folder: str | Path, files: Sequence[str | Path]) -> Findings:
    """Join the files that raters saved with the key in `folder`, and write merged-reviews.html there."""
    path = Path(folder) / "review.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no review.json. Give the folder that `fewslide review` wrote.")
    with OutputFolder(Path(folder)) as out:
        reserve(out, NAME)
        with located(path):
            key = read_json(path)
        items = dict(enumerate(key["items"], 1))
        ratings = read_ratings(list(map(Path, files)), key["review"], len(items))
        groups: dict[str, dict[str, list[int]]] = {"class": {name: [] for name in key["classes"]}}
        for number, item in sorted(items.items(), key=lambda pair: list(pair[1]["groups"].values())[1:]):
            for kind, name in item["groups"].items():
                groups.setdefault(kind, {}).setdefault(name, []).append(number)
        results = {
            "format": 1,
            "of": key["of"],
            "raters": list(ratings),
            "overall": table(ratings, {"all": sorted(set().union(*ratings.values()))})[0],
            "tables": {kind: table(ratings, own) for kind, own in groups.items()},
            "scores": [
                {"item": number, "rater": rater, "score": own[number]}
                | {key: item[key] for key in ("slide", "x", "y")}
                | item["groups"]
                for number, item in items.items()
                for rater, own in ratings.items()
                if number in own
            ],
            "notes": [
                f"{rater} scored {len(own)} of {len(items)} items."
                for rater, own in ratings.items()
                if len(own) < len(items)
            ],
        }
        return publish(out, NAME, results, merged_page(results))
