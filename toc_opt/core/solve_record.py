"""What a policy remembers of its solve. `toc_opt.policies.records` makes one from a problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

Fingerprint: TypeAlias = Mapping[str, Sequence[float]]
"""A few sums for each part of a problem's numbers."""


class SolveRecord(Protocol):
    """The terms on which a policy was solved, and what tells its problem from another.

    Attributes
    ----------
    budget, discount : float
    options : mapping
        Plain data, as `toc_opt.with_rules` takes it.
    fingerprint : mapping
    """

    @property
    def budget(self) -> float: ...

    @property
    def discount(self) -> float: ...

    @property
    def options(self) -> Mapping[str, Any]: ...

    @property
    def fingerprint(self) -> Fingerprint: ...


@dataclass(frozen=True)
class StoredRecord:
    """A `SolveRecord` as a file holds it."""

    budget: float
    discount: float
    options: Mapping[str, Any]
    fingerprint: Fingerprint

    @classmethod
    def of(cls, record: SolveRecord) -> "StoredRecord":
        return cls(record.budget, record.discount, record.options, record.fingerprint)
