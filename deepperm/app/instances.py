"""From a section of the settings to the object that it describes.

Hydra's `instantiate` would pass the users' class and attribute names through interpolation,
and doesn't check types.
"""

import inspect
import re
from functools import partial
from typing import Any

from hydra.utils import get_object

from deepperm.app.errors import one_line

Config = dict[str, Any]
"""Resolved settings, or a section of them."""

NUMBERS: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    int | None: (int, type(None)),
    float: (float, int),
    float | None: (float, int, type(None)),
}


def make(section: Any, key: str, **extra: Any) -> Any:
    """Build `section`, which the settings call `key`, from the inside out. An error names the setting."""
    if not isinstance(section, dict):
        return section
    arguments = {name: make(value, f"{key}.{name}") for name, value in section.items() if not name.startswith("_")}
    if "_target_" not in section:
        return arguments
    try:
        target = get_object(section["_target_"])
        _check_numbers(target, arguments, key)
        if section.get("_partial_"):
            inspect.signature(target).bind_partial(**arguments)
            return partial(target, **arguments)
        return target(**arguments, **extra)
    except (ImportError, TypeError, ValueError) as error:
        message = one_line(error)
        raise ValueError(
            message if re.search(r"\b(data|model|trainer)\.\w", message) else f"{key}: {message}"
        ) from error


def task(model: Config, facts: dict[str, Any]) -> Any:
    return make(model, "model", **facts)


def offline(node: Any) -> Any:
    """The same settings, with no pretrained weights to download."""
    if not isinstance(node, dict):
        return node
    return {key: False if key == "pretrained" else offline(value) for key, value in node.items()}


def _check_numbers(target: Any, arguments: dict[str, Any], key: str) -> None:
    """Hold numbers and switches to the annotations, so that `lr=fast` fails here and not in training."""
    for owner in inspect.getmro(target)[:-1] if inspect.isclass(target) else ():
        for name, parameter in inspect.signature(owner.__init__).parameters.items():  # type: ignore[misc]
            hints = parameter.annotation, type(parameter.default) if name == "lr" else None  # lr may be a tensor too
            kinds = next((kinds for hint, kinds in NUMBERS.items() if hint in hints), None)
            if name in arguments and kinds and not isinstance(arguments[name], kinds):
                raise ValueError(f"{key}.{name} must be of type {kinds[0].__name__}, not {arguments[name]!r}")
