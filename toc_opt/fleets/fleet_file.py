"""Reading a fleet file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toc_opt.errors import InputError
from toc_opt.fleets.fleet import Fleet, Kind, naming_unit
from toc_opt.problems.option_reading import check_keys
from toc_opt.problems.problem_file import load
from toc_opt.support.files import PathLike
from toc_opt.tables.document import read_document
from toc_opt.tables.labels import label

_KEYS = ("name", "capacity", "units")
_UNIT_KEYS = ("name", "problem", "count")


def load_fleet(path: PathLike) -> Fleet:
    """Read a fleet file.

    Parameters
    ----------
    path : path
        A TOML file with a `capacity`, and a ``[[units]]`` section for each kind. That has a
        `problem` file, relative to this one, a `count`, and perhaps a `name`.
    """
    document = read_document(path)
    if "units" not in document and "start" in document:
        raise InputError(
            f"{path} is one problem; a fleet file gives a capacity, and names such files under "
            "[[units]]"
        )
    check_keys(str(path), document, _KEYS, required=("capacity", "units"))
    entries = document["units"]
    if not isinstance(entries, list) or not all(isinstance(each, Mapping) for each in entries):
        raise InputError(f"{path}: expected a [[units]] section for each kind, in double brackets")
    folder = Path(path).parent
    named = zip(_names(entries), entries, strict=True)
    kinds = [_kind(name, entry, folder) for name, entry in named]
    return Fleet(kinds, document["capacity"], label(document.get("name", Path(path).stem)))


def _names(entries: list[Mapping[str, Any]]) -> list[str]:
    """Return each kind's name: its own, or else its file's, with a number if that is taken."""
    taken = {label(entry["name"]) for entry in entries if "name" in entry}
    names = []
    for position, entry in enumerate(entries, start=1):
        if "name" in entry:
            names.append(label(entry["name"]))
            continue
        file = entry.get("problem")
        stem = _relative_path(file).stem if isinstance(file, str) else ""
        name = stem or f"number {position}"
        while name in taken:
            name = f"{name} ({position})"
        taken.add(name)
        names.append(name)
    return names


def _relative_path(file: str) -> Path:
    """Return a path as any system would have written it."""
    return Path(file.replace("\\", "/"))


def _kind(name: str, entry: Mapping[str, Any], folder: Path) -> Kind:
    check_keys(f"unit {name!r}", entry, _UNIT_KEYS, required=("problem", "count"))
    file = entry["problem"]
    with naming_unit(name):
        if not isinstance(file, str) or "\0" in file:
            raise InputError(f"problem is {file!r}; expected the name of a problem file")
        problem = load(folder / _relative_path(file))
    return Kind(name, problem, entry["count"])
