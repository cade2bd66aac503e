"""The three ways in which `Options` holds an option, and how to change or clear it in each.

The *holder* of an option is the object that has its numbers: the `Options` themselves, one
human's own, or an entry such as a group. Its *label* is its name, which is blank for the first.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from toc_opt.problems.options import HumanOptions, Options, is_set


@dataclass(frozen=True)
class Field:
    """A field of `Options`, and any `dependent` fields that mean nothing without it."""

    name: str
    dependent: tuple[str, ...] = ()

    def holders(self, options: Options) -> dict[str, Any]:
        return {"": options} if is_set(getattr(options, self.name)) else {}

    def changed(self, options: Options, label: str, changes: dict[str, Any]) -> Options:
        return replace(options, **changes)

    def cleared(self, options: Options, label: str) -> Options:
        defaults = {name: getattr(Options, name) for name in (self.name, *self.dependent)}
        return self.changed(options, label, defaults)


@dataclass(frozen=True)
class HumanField:
    """A field of each human's own options, and any `dependent` on it."""

    name: str
    dependent: tuple[str, ...] = ()

    def holders(self, options: Options) -> dict[str, Any]:
        return {human.name: human for human in options.humans if is_set(getattr(human, self.name))}

    def changed(self, options: Options, label: str, changes: dict[str, Any]) -> Options:
        return Entries("humans").changed(options, label, changes)

    def cleared(self, options: Options, label: str) -> Options:
        defaults = {name: getattr(HumanOptions, name) for name in (self.name, *self.dependent)}
        return self.changed(options, label, defaults)


@dataclass(frozen=True)
class Entries:
    """A field of `Options` that lists named entries, such as groups."""

    name: str

    def holders(self, options: Options) -> dict[str, Any]:
        return {entry.name: entry for entry in getattr(options, self.name)}

    def changed(self, options: Options, label: str, changes: dict[str, Any]) -> Options:
        entries = [
            replace(entry, **changes) if entry.name == label else entry
            for entry in getattr(options, self.name)
        ]
        return self._with_entries(options, entries)

    def cleared(self, options: Options, label: str) -> Options:
        others = [entry for entry in getattr(options, self.name) if entry.name != label]
        return self._with_entries(options, others)

    def _with_entries(self, options: Options, entries: list[Any]) -> Options:
        changes: dict[str, Any] = {self.name: tuple(entries)}
        return replace(options, **changes)


OptionField: TypeAlias = Field | HumanField | Entries
