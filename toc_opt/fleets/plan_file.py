"""A fleet's plan on disk: one JSON file, which needs neither the fleet's file nor its problems.

``units`` and ``capacity`` say what a dispatcher starts with, and may be edited. ``dispatch`` holds
each kind's labels and arrays under a checksum, so its size does not depend on the counts. Any other
keys are the plan's figures, for people to read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.fleet import MOST_UNITS, Fleet
from toc_opt.fleets.kind_labels import KindLabels
from toc_opt.fleets.packing import is_intact, packed, sealed, unpacked
from toc_opt.fleets.tracking import Tracker
from toc_opt.fleets.units import UnitModel
from toc_opt.fleets.values import UnitValues
from toc_opt.support.files import PathLike, check_writable, read_json, write_json
from toc_opt.support.validation import check_count

FORMAT = 1

_HOW_TO_PLAN = "write one with: toc-opt fleet FLEET.toml --out plan.json"


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredPlan:
    """All that a dispatcher needs of a plan.

    Attributes
    ----------
    kinds, counts : tuple
        In the order of the rule's kinds.
    capacity : dict
        By name, in the order of the rule's humans.
    """

    kinds: tuple[KindLabels, ...]
    counts: tuple[int, ...]
    capacity: dict[str, int]
    rule: DispatchRule

    @classmethod
    def of(cls, fleet: Fleet, units: Sequence[UnitModel], rule: DispatchRule) -> "StoredPlan":
        problems = [kind.problem for kind in fleet.kinds]
        return cls(
            kinds=tuple(map(KindLabels.of, problems, units)),
            counts=tuple(kind.count for kind in fleet.kinds),
            capacity=dict(fleet.capacity),
            rule=rule,
        )

    @cached_property
    def dispatch(self) -> dict[str, Any]:
        """The labels and the rule as plain data, under the checksum that identifies the plan."""
        kinds = [
            {"labels": labels.to_dict(), "tracker": _arrays(tracker), "values": _arrays(values)}
            for labels, tracker, values in zip(
                self.kinds, self.rule.trackers, self.rule.values, strict=True
            )
        ]
        content = {
            "humans": list(self.capacity),
            "order": self.rule.order,
            "prices": packed(self.rule.prices),
            "kinds": kinds,
        }
        return sealed(content)


def _arrays(holder: Tracker | UnitValues) -> dict[str, Any]:
    return {part.name: packed(np.asarray(getattr(holder, part.name))) for part in fields(holder)}


def save_plan(plan: StoredPlan, path: PathLike, about: Mapping[str, Any] | None = None) -> None:
    """Write a plan atomically, with any further keys `about` it."""
    check_writable(path, (".json",))
    document = {
        "format": FORMAT,
        **(about or {}),
        "units": {kind.name: count for kind, count in zip(plan.kinds, plan.counts, strict=True)},
        "capacity": plan.capacity,
        "dispatch": plan.dispatch,
    }
    write_json(path, document)


def load_plan(path: PathLike) -> StoredPlan:
    """Read a plan, and refuse one that is damaged."""
    if Path(path).suffix.lower() == ".toml":
        raise InputError(f"{path} is not a fleet's plan; {_HOW_TO_PLAN}")
    document = read_json(path, FORMAT)
    dispatch = document.get("dispatch")
    if not isinstance(dispatch, dict):
        raise InputError(f"{path} holds no fleet's plan; {_HOW_TO_PLAN}")
    if not is_intact(dispatch):
        raise InputError(
            f"{path}: the key dispatch has changed since the plan was written; restore the file, "
            "or plan again"
        )
    try:
        kinds = tuple(KindLabels.from_dict(kind["labels"]) for kind in dispatch["kinds"])
        rule = _rule(dispatch)
        humans = dispatch["humans"]
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path}: the key dispatch is not of format {FORMAT}; plan again"
        ) from None

    names = [kind.name for kind in kinds]
    counts = _whole_numbers(f"{path}: units", document.get("units"), "kind", names)
    if sum(counts.values()) > MOST_UNITS:
        raise InputError(f"{path}: units come to over the limit of {MOST_UNITS:,}")
    capacity = _whole_numbers(f"{path}: capacity", document.get("capacity"), "human", humans)
    plan = StoredPlan(kinds=kinds, counts=tuple(counts.values()), capacity=capacity, rule=rule)
    vars(plan)["dispatch"] = dispatch  # another zlib might pack the same arrays otherwise
    return plan


def _rule(dispatch: Mapping[str, Any]) -> DispatchRule:
    def arrays(part: str) -> list[dict[str, Any]]:
        entries = [kind[part] for kind in dispatch["kinds"]]
        return [{name: unpacked(entry[name]) for name in entry} for entry in entries]

    return DispatchRule(
        order=dispatch["order"],
        prices=unpacked(dispatch["prices"]),
        trackers=tuple(Tracker(**parts) for parts in arrays("tracker")),
        values=tuple(UnitValues(**parts) for parts in arrays("values")),
    )


def _whole_numbers(where: str, given: Any, what: str, names: Sequence[str]) -> dict[str, int]:
    """Return a whole number for each of the names, in their order."""
    if not isinstance(given, dict):
        raise InputError(f"{where}: expected a whole number for each of {listing(names)}")
    for name in given:
        if name not in names:
            raise InputError(f"{where}: {unknown(what, name, names)}")
    for name in names:
        if given.get(name) is None:
            raise InputError(f"{where}: there is no number for {name!r}")
        check_count(f"{where}.{name}", given[name], 0)
    return {name: given[name] for name in names}
