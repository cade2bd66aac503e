"""The check of the arguments of every public function, against the function's own annotations.

The package's objects are easily mixed up. One that holds what is wanted stands for it, and any
other is refused by name. A parameter that is annotated with `Any` or a protocol is left to its
function.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from numbers import Number
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

from toc_opt.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_STANDS_FOR = {
    "EstimatedProblem": "problem",
    "Solution": "policy",
    "Agent": "policy",
    "Plan": "policy",
    "Elicited": "policy",
    "Runner": "controller",
}
"""The attribute for which an object of each class may stand.

A solution does not stand for its problem, since its budget would be lost without a word.
"""

_MODEL_PACKAGES = ("pyomo", "cvxpy")


def with_checked_functions(package: str, find: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a package's ``__getattr__``: `find`, with the arguments of each function checked."""

    def attribute(name: str) -> Any:
        found = find(name)
        if inspect.isfunction(found):
            found = checks_arguments(found)
            found.__module__ = package  # where pickle must look for it
            setattr(sys.modules[package], name, found)
        return found

    return attribute


def checks_arguments(function: Function) -> Function:
    """Return the function, with each argument first converted or refused."""
    parameters = inspect.signature(function).parameters.values()
    classes = {parameter.name: _classes_in(parameter.annotation) for parameter in parameters}
    positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    caller = function.__qualname__.removesuffix(".__init__")

    def fitted(name: str, value: Any) -> Any:
        return _fitted(f"{caller}: {name}", value, classes.get(name, (Any,)))

    @wraps(function)
    def checked(*values: Any, **keywords: Any) -> Any:
        named = map(fitted, positional, values)
        keywords = {name: fitted(name, value) for name, value in keywords.items()}
        return function(*named, *values[len(positional) :], **keywords)

    return cast(Function, checked)


def _classes_in(annotation: Any) -> tuple[Any, ...]:
    """Return the classes that an annotation allows. `Any` stands for what cannot be tested."""
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return tuple(kind for part in get_args(annotation) for kind in _classes_in(part))
    kind = origin or annotation
    is_testable = isinstance(kind, type) and not getattr(kind, "_is_protocol", False)
    return (kind if is_testable and kind is not inspect.Parameter.empty else Any,)


def _fitted(where: str, value: Any, allowed: tuple[Any, ...]) -> Any:
    """Return an argument as one of the `allowed` classes, if it is plain how."""
    classes = tuple(kind for kind in allowed if kind is not Any)
    takes_list = Iterable in classes or Sequence in classes
    if takes_list and isinstance(value, str | Number):
        return [value]
    if isinstance(value, classes):
        return value

    kind = type(value)
    if _is_ours(kind) and kind.__name__ in _STANDS_FOR:
        held = getattr(value, _STANDS_FOR[kind.__name__], None)
        if held is not None and isinstance(held, classes):
            return held
    if Any in allowed:
        return value
    wanted = [each for each in classes if each is not NoneType]
    is_model = _package(kind) in _MODEL_PACKAGES
    if _is_ours(kind) or is_model or all(map(_is_ours, wanted)):
        raise _refusal(where, value, wanted)
    return value


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_ours(kind: type) -> bool:
    return _package(kind) == "toc_opt"


def _refusal(where: str, value: Any, wanted: Sequence[type]) -> InputError:
    """Return the error for an argument, which names any part of it that would do."""
    expected = " or ".join(kind.__name__ for kind in wanted)
    message = f"{where} is of type {type(value).__name__}; expected {expected}"
    ours = tuple(filter(_is_ours, wanted))
    for name, part in getattr(value, "__dict__", {}).items():
        if isinstance(part, ours) and not name.startswith("_"):
            return InputError(f"{message}, such as its attribute {name!r}")
    return InputError(message)
