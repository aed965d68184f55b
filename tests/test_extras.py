"""What a command says when an extra is missing."""

from types import SimpleNamespace

import pytest

from fewslide import InputError, extras

REQUIREMENTS = [
    "numpy>=2",
    'scipy>=1; python_version >= "3.14"',
    'onnx>=1.18; extra == "onnx"',
    'onnxscript>=0.5; python_version >= "3.14" and extra == "onnx"',
    'ray>=2; python_version < "3.14" and extra == "ray"',
]


def message(monkeypatch, extra, platform="linux", python="/env/bin/python"):
    monkeypatch.setattr(extras, "requires", lambda _: REQUIREMENTS)
    monkeypatch.setattr(extras, "sys", SimpleNamespace(platform=platform, executable=python))
    with pytest.raises(InputError) as caught, extras.needing(extra, "This"):
        raise ImportError
    return str(caught.value)


def test_the_command_is_quoted_for_the_system_shell(monkeypatch):
    unix, windows = message(monkeypatch, "onnx"), message(monkeypatch, "onnx", "win32", r"C:\env\python.exe")
    assert unix.endswith("Run: /env/bin/python -m pip install 'onnx>=1.18' 'onnxscript>=0.5'")
    assert windows.endswith(r'Run: C:\env\python.exe -m pip install "onnx>=1.18" "onnxscript>=0.5"')


def test_an_extra_that_this_python_lacks_gets_no_useless_command(monkeypatch):
    text = message(monkeypatch, "ray")
    assert "not offered for this version of Python" in text and "pip" not in text
