"""From a section of the settings to the object that it describes.

Hydra's `instantiate` would pass the users' class and attribute names through interpolation,
and doesn't check types.
"""

import inspect
import re
from collections.abc import Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from hydra.utils import get_object

from deepperm.app.errors import one_line
from deepperm.errors import UserError, did_you_mean

Config = dict[str, Any]
"""Resolved settings, or a section of them."""

PLAIN_TYPES: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (float, int),
    str: (str,),
    NoneType: (NoneType,),
}
LIBRARIES = ("lightning", "torch")  # they refuse a bad setting with an error of a built-in type


def make(section: Any, key: str, **extra: Any) -> Any:
    """Build `section`, which the settings call `key`, from the inside out. A mistake names the setting."""
    if not isinstance(section, dict):
        return section
    arguments = {name: make(value, f"{key}.{name}") for name, value in section.items() if not name.startswith("_")}
    if "_target_" not in section:
        return arguments
    try:
        target = get_object(section["_target_"])
    except (ImportError, ValueError) as error:
        raise UserError(f"{key}: {one_line(error)}") from error
    parameters = _parameters(target)
    _check_types(parameters, arguments, key)
    try:
        if section.get("_partial_"):
            inspect.signature(target).bind_partial(**arguments)
            return partial(target, **arguments)
        inspect.signature(target).bind(**arguments, **extra)
        return target(**arguments, **extra)
    except (TypeError, ValueError) as error:
        message = one_line(error)
        if (unknown := re.search(r"unexpected keyword argument '(\w+)'", message)) and unknown[1] in arguments:
            raise UserError(
                f"{key}.{unknown[1]} is no setting of {section['_target_']}: {did_you_mean(unknown[1], parameters)} "
                f"If a preset has it, remove it with '~{key.replace('model.schedule.', '')}.{unknown[1]}'"
            ) from error
        from_library = getattr(target, "__module__", "").partition(".")[0] in LIBRARIES
        if isinstance(error, UserError) or from_library or message.startswith("missing a required"):
            raise UserError(
                message if re.search(r"\b(data|model|trainer)\.\w", message) else f"{key}: {message}"
            ) from error
        raise


def task(model: Config, facts: dict[str, Any]) -> Any:
    return make(model, "model", **facts)


def offline(node: Any) -> Any:
    """The same settings, with no pretrained weights to download."""
    if not isinstance(node, dict):
        return node
    return {key: False if key == "pretrained" else offline(value) for key, value in node.items()}


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    """The named ones, with those of the base classes to which a constructor passes its `**options`."""
    found: dict[str, inspect.Parameter] = {}
    for owner in inspect.getmro(target)[:-1] if inspect.isclass(target) else ():
        own = list(inspect.signature(owner.__init__).parameters.values())[1:]  # type: ignore[misc]
        found = {p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | found
        if not any(p.kind == p.VAR_KEYWORD for p in own):
            break
    return found


def _check_types(parameters: dict[str, inspect.Parameter], arguments: dict[str, Any], key: str) -> None:
    """Hold plain values to the annotations, so that `lr=fast` fails here and not in training."""
    for name in arguments.keys() & parameters.keys():
        hint = float if name == "lr" else parameters[name].annotation
        if not _fits(arguments[name], hint):
            wanted = re.sub(r"[\w.]+\.|<class '|'>", "", str(hint))
            raise UserError(f"{key}.{name} must be of type {wanted}, not {arguments[name]!r}")


def _fits(value: Any, hint: Any) -> bool:
    """Any value fits a type that isn't plain."""
    if isinstance(hint, UnionType):
        return any(_fits(value, option) for option in get_args(hint))
    if get_origin(hint) is Sequence:
        return isinstance(value, list | tuple) and all(_fits(item, get_args(hint)[0]) for item in value)
    return isinstance(value, PLAIN_TYPES.get(hint, object))
