"""Running the user's Python file for the model that it builds, as ``pyomo solve`` does."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from toc_opt.errors import InputError, listing
from toc_opt.problems.problem import Problem
from toc_opt.solvers.adapters.silence import silenced
from toc_opt.support.files import reading

_MODULE_NAME = "toc_opt_model_file"
"""Not ``__main__``, so that what the file does as a script is left out."""

_BUILDERS = ("create_model", "pyomo_create_model")

_MODEL_CLASSES = ("ConcreteModel", "CvxpyModel", "Problem")
"""By name, since either library is slow to import. CVXPY and we both have a `Problem`."""


def model_in(path: Path) -> Any:
    """Run a file, and return its model or problem. What it prints goes to standard error."""
    with reading(path) as file:
        code = file.read_bytes()
    module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path.resolve())
    with _as_script(module), silenced(show=True), redirect_stdout(sys.stderr), _located(path):
        exec(compile(code, module.__file__, "exec"), vars(module))
        for name in _BUILDERS:
            if name in vars(module):
                return _built(name, vars(module)[name])
        return _among(vars(module))


@contextmanager
def _as_script(module: ModuleType) -> Iterator[None]:
    """Let a module import its siblings, and see none of our arguments."""
    assert module.__file__ is not None
    arguments = sys.argv
    search_path = list(sys.path)
    sys.argv = [module.__file__]
    sys.path.insert(0, str(Path(module.__file__).parent))
    sys.modules[_MODULE_NAME] = module  # where dataclasses look for it
    try:
        yield
    finally:
        sys.argv = arguments
        sys.path[:] = search_path
        del sys.modules[_MODULE_NAME]


@contextmanager
def _located(path: Path) -> Iterator[None]:
    """Turn whatever a file raises into an error with its line."""
    try:
        yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(_described(error, path)) from None


def _described(error: BaseException, path: Path) -> str:
    """Return an error after the last line of the file that led to it, and of any file beside it."""
    folder = path.resolve().parent
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        text = error.msg
    last_lines = {Path(name).name: line for name, line in places if Path(name).parent == folder}
    own_line = last_lines.pop(path.resolve().name, None)
    where = [str(path) if own_line is None else f"{path}, line {own_line}"]
    where += [f"{name}, line {line}" for name, line in last_lines.items()]
    if isinstance(error, SystemExit):
        text = f"it exits ({error.code}) before it gives a model"
    elif not isinstance(error, InputError):
        text = f"{type(error).__name__}: {text}"
    return ": ".join([*where, text])


def _is_model(found: Any) -> bool:
    return any(kind.__name__ in _MODEL_CLASSES for kind in type(found).__mro__)


def _built(name: str, builder: Any) -> Any:
    """Call a function that builds the model. Pyomo's takes options, and we have none to give."""
    parameters = inspect.signature(builder).parameters.values()
    required = [
        parameter
        for parameter in parameters
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    model = builder(*[None] * len(required))
    if not _is_model(model):
        raise InputError(
            f"the result of {name}() is of type {type(model).__name__}; expected a model"
        )
    return model


def _among(names: Mapping[str, Any]) -> Any:
    """Return the variable ``model``, or else the only model, or else the only problem."""
    if "model" in names:
        if not _is_model(names["model"]):
            raise InputError(f"model is of type {type(names['model']).__name__}; expected a model")
        return names["model"]
    found = {name: each for name, each in names.items() if _is_model(each)}
    models = {name: each for name, each in found.items() if not isinstance(each, Problem)}
    candidates = models or found
    if not candidates:
        raise InputError("no model; set the variable model, or define create_model()")
    if len(set(map(id, candidates.values()))) > 1:
        raise InputError(f"any of {listing(list(candidates))} could be meant; name one model")
    return next(iter(candidates.values()))
