"""What differs between the tasks stays in tasks/."""

import ast
from pathlib import Path

import fewslide
from fewslide.tasks import TASKS

SOURCE = Path(fewslide.__file__).parent
FOLDERS = tuple(task.settings.__package__ for task in TASKS.values())


def nodes_outside_tasks():
    for path in sorted(SOURCE.rglob("*.py")):
        if not path.is_relative_to(SOURCE / "tasks"):
            name = path.relative_to(SOURCE).as_posix()
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                yield name, node


def names_a_task(node):
    return any(isinstance(part, ast.Constant) and part.value in TASKS for part in ast.walk(node))


def asks_which_task(node):
    """Whether it compares with a task's name or with one named method's tasks, or is a table by task.

    A method's entry, which lists its tasks and their presets, declares and does not ask.
    """
    match node:
        case ast.Compare():
            return names_a_task(node) or any(
                isinstance(part, ast.Attribute)
                and part.attr == "tasks"
                and isinstance(part.value, ast.Subscript)
                for part in ast.walk(node)
            )
        case ast.MatchValue():
            return names_a_task(node)
        case ast.Dict(keys=keys):
            return any(isinstance(key, ast.Constant) and key.value in TASKS for key in keys)
        case ast.Subscript(slice=ast.Constant(value=name)):
            return name in TASKS
    return False


def test_at_most_four_places_ask_which_task_it_is():
    places = [f"{path}:{node.lineno}" for path, node in nodes_outside_tasks() if asks_which_task(node)]
    assert 0 < len(places) <= 4, f"Let the task answer instead, through tasks/base.py: {places}"


def test_no_further_module_imports_from_one_tasks_folder():
    importers = {
        path
        for path, node in nodes_outside_tasks()
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(FOLDERS)
    }
    teachers = {"methods/auto/detection.py", "methods/auto/distillation.py", "methods/auto/segmentation.py"}
    yolo = {"runs/fitting.py", "training/yolo.py", "workflows/download.py"}
    assert {path for path in importers if not path.startswith("methods/auto/voting/")} <= teachers | yolo
