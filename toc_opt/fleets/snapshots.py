"""All that a dispatcher holds between calls, and the same as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from toc_opt.errors import InputError
from toc_opt.fleets.dispatching import History
from toc_opt.fleets.packing import is_intact, packed, sealed, unpacked
from toc_opt.fleets.plan_file import StoredPlan
from toc_opt.fleets.roster import Form, Roster
from toc_opt.support.arrays import IntArray
from toc_opt.support.files import check_format

FORMAT = 1


class OpenAsk(NamedTuple):
    """An ask that awaits its act: the capacity that it had, and the form of its states."""

    capacity: list[int]
    form: Form


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """The engine's `history` is that before any open ask, which is made again on restoring.

    Attributes
    ----------
    state, signal : ndarray of shape (units,)
        What each unit last saw, and then heard.
    """

    step: int
    capacity: dict[str, int]
    roster: Roster
    history: History
    state: IntArray
    signal: IntArray
    open_ask: OpenAsk | None

    def to_dict(self, plan: StoredPlan) -> dict[str, Any]:
        content = {
            "format": FORMAT,
            "plan": plan.dispatch["checksum"],
            "step": self.step,
            "capacity": dict(self.capacity),
            "units": list(self.roster.ids),
            "kind": packed(self.roster.kind),
            "history": {name: packed(part) for name, part in self.history._asdict().items()},
            "state": packed(self.state),
            "signal": packed(self.signal),
            "open_ask": self.open_ask and self.open_ask._asdict(),
        }
        return sealed(content)

    @classmethod
    def from_dict(cls, given: Any, plan: StoredPlan) -> "Snapshot":
        """Return a snapshot, unless it is damaged or belongs to another plan."""
        if not isinstance(given, Mapping) or not {"format", "plan", "checksum"} <= set(given):
            raise InputError("expected a snapshot, as a dispatcher's snapshot() returns it")
        check_format("the snapshot", given["format"], FORMAT)
        if not is_intact(given):
            raise InputError("the snapshot has changed since a dispatcher wrote it")
        if given["plan"] != plan.dispatch["checksum"]:
            raise InputError(
                "the snapshot is of another plan; restore it with the plan that it was made with"
            )
        kinds = tuple(kind.name for kind in plan.kinds)
        return cls(
            step=given["step"],
            capacity={human: given["capacity"][human] for human in plan.capacity},
            roster=Roster(kinds, tuple(given["units"]), unpacked(given["kind"])),
            history=History(**{name: unpacked(part) for name, part in given["history"].items()}),
            state=unpacked(given["state"]),
            signal=unpacked(given["signal"]),
            open_ask=given["open_ask"] and OpenAsk(**given["open_ask"]),
        )
