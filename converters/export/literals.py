"""Values as Python source. A prototxt's text becomes a literal, and never code."""

import inspect
import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def literal(value: Any, name_of: Callable[[Any], str] | None = None) -> str:
    """Write a value as source, or raise ValueError. `name_of` gives the name to use for a class or function."""
    match value:
        case None | bool() | int():
            return repr(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case float():
            # A prototxt's 0.1 arrives as the float32 nearest to it.
            single = abs(value) < 3e38 and float(np.float32(value)) == value
            return repr(float(str(np.float32(value))) if single else float(value))
        case str():
            return json.dumps(value) if value.isascii() else ascii(value)
        case tuple():
            return f"({', '.join(literal(item, name_of) for item in value)}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(literal(item, name_of) for item in value)}]"
        case dict():
            return "{" + ", ".join(f"{literal(key)}: {literal(item, name_of)}" for key, item in value.items()) + "}"
    if name_of and (inspect.isclass(value) or inspect.isfunction(value)):
        return name_of(value)
    raise ValueError(f"an argument of type {type(value).__name__} cannot be written as source")


def call(build: partial[Any], name_of: Callable[[Any], str]) -> str:
    """Write `build` as a call, leaving out the keyword arguments that have their default value."""
    parameters = inspect.signature(build.func).parameters
    # A positional True or None is hard to read, so from the first such argument on, all are written as keywords.
    names = [name for name, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    cryptic = (
        i for i, value in enumerate(build.args) if isinstance(value, bool | None) and len(build.args) <= len(names)
    )
    bare = next(cryptic, len(build.args))
    arguments = [literal(value, name_of) for value in build.args[:bare]]
    for name, value in (dict(zip(names[bare:], build.args[bare:], strict=False)) | build.keywords).items():
        text, default = literal(value, name_of), parameters[name].default if name in parameters else ...
        if not isinstance(default, type(value)) or text != literal(default, name_of):
            arguments.append(f"{name}={text}" if name.isidentifier() else f"**{{{literal(name)}: {text}}}")
    return f"{name_of(build.func)}({', '.join(arguments)})"
