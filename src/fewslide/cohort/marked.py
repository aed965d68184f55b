"""Reading the viewer's marks for the rows of a study."""

from fewslide.annotations.marks import Mark
from fewslide.annotations.marks_file import MarksFile
from fewslide.errors import InputError, Problems, agreeing
from fewslide.study.study import Study
from fewslide.study.table import Row


def marks_by_row(study: Study, problems: Problems, notes: list[str]) -> dict[Row, list[Mark]]:
    """Return the marks of each train row that has some, and note those that are not used."""
    if not (store := study.marks):
        return {}
    files, found = {}, {}
    with problems.catching("The marks"):
        files = store.files()
    for row in study.rows:
        if not (path := files.pop(row.slide.key, None)):
            continue
        try:
            file = MarksFile(path)
        except InputError as error:
            (problems.found if row.split == "train" else notes).append(f"{row.place}: {error}")
            continue
        marks = store.marks_in(file, row.slide)
        if marks and row.split == "test":
            notes.append(f"{row.name} is a test slide, so its marks are neither taught nor scored.")
        elif marks:
            found[row] = marks
        if others := len(file) - len(marks):
            notes.append(
                f"{path.name}: {agreeing(others, 'object was', 'objects were')} not used. A mark is drawn by "
                "hand, and has a class."
            )
    if files:
        notes.append(
            f"{agreeing(len(files), 'file', 'files')} in {store.folder.name}, such as "
            f"{min(files.values()).name}, matched no slide. A slide that is saved anew counts as another."
        )
    return found
