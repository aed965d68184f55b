"""Parsing settings and points that are typed on the command line."""

import json
import tomllib
from typing import Any

from fewslide.errors import InputError


def assignment(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is read as TOML where it can be, and else as text."""
    key, value = _split(text, "KEY=VALUE, as in swarm.k=7")
    return key, _typed(value)


def variation(text: str) -> tuple[str, list[Any]]:
    """Parse KEY=V1,V2. If a value holds a comma, all values need TOML's quotes or brackets."""
    key, values = _split(text, "KEY=V1,V2, as in swarm.k=3,5,7")
    listed = _typed(f"[{values}]")
    return key, listed if isinstance(listed, list) else [_typed(value.strip()) for value in values.split(",")]


def point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError as error:
        raise InputError(f"{text!r} should be X,Y, as in 12000,8400.") from error
    return x, y


def _split(text: str, form: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"{text!r} should be {form}.")
    return key, value


def _typed(value: str) -> Any:
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
        json.dumps(parsed, allow_nan=False)  # No setting is a date, but a site may be named like one.
    except ValueError, TypeError:
        return value
    return parsed
