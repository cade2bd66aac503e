"""A fleet as the user states it: kinds of unit, and the asks that each human can take in a step."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, SupportsIndex

from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, UnsuitableError, listing, unknown
from toc_opt.problems.options import is_set
from toc_opt.problems.problem import Problem
from toc_opt.support.arguments import checks_arguments
from toc_opt.support.validation import check_whole
from toc_opt.support.wording import card

MOST_UNITS = 10_000_000
"""A dispatcher holds a belief for each unit, and more than this would not fit in memory."""

_MOST_CAPACITY = 10**12
"""Far more than any fleet can use, and still exact as a float."""

_OPTIONS_NOT_KEPT = ("limits", "groups", "max_asks", "must_ask")
"""Whether a unit is served depends on all the others, so no dispatcher can promise these."""


@contextmanager
def naming_unit(name: str) -> Iterator[None]:
    """Put the name of a kind of unit before any refusal that is raised within."""
    try:
        yield
    except InputError as error:
        refusal = UnsuitableError if isinstance(error, UnsuitableError) else InputError
        raise refusal(f"unit {name!r}: {error}") from None


@dataclass(frozen=True, eq=False, init=False)
class Kind:
    """So many units that are alike, and move independently of each other.

    Parameters
    ----------
    name : str
    problem : Problem
        One unit. Its budgets are ignored, since the fleet's capacity replaces them.
    count : int
        It may be zero, for a kind whose units will only join later.
    """

    name: str
    problem: Problem
    count: int

    @checks_arguments
    def __init__(self, name: str, problem: Problem, count: SupportsIndex = 1) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"a unit's name is {name!r}; expected some text")
        with naming_unit(name):
            check_whole("count", count, MOST_UNITS)
            _check_can_share(problem)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "problem", problem)
        object.__setattr__(self, "count", int(count))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Fleet:
    """Units of several kinds that share each human's capacity: a weakly coupled MDP.

    Parameters
    ----------
    kinds : iterable of Kind
        They must add up their steps alike, and all give rewards or all give costs. A kind need
        not know every human.
    capacity : int, or mapping from a human's name to int
        The most asks in one step. A number will do where there is one human.
    name : str

    Attributes
    ----------
    kinds : tuple of Kind
        Units are numbered kind by kind, in this order.
    capacity : dict
        By name, in the order of `humans`.
    """

    kinds: tuple[Kind, ...]
    capacity: dict[str, int]
    name: str

    def __init__(
        self, kinds: Iterable[Kind], capacity: int | Mapping[str, int], name: str = "fleet"
    ) -> None:
        kinds = _checked_kinds(kinds)
        for kind in kinds[1:]:
            with naming_unit(kind.name):
                _check_adds_up_alike(kind.problem, kinds[0])
        object.__setattr__(self, "kinds", kinds)
        object.__setattr__(self, "capacity", _capacity_by_human(capacity, kinds))
        object.__setattr__(self, "name", str(name))

    def __repr__(self) -> str:
        return f"<Fleet {self.name!r}: {self.size:,} units, capacity {self.capacity}>"

    def _repr_html_(self) -> str:
        return card(f"Fleet {self.name}", self.facts())

    def facts(self) -> dict[str, Any]:
        """Return what a person would want to know of the fleet at a glance."""
        return {
            "units": ", ".join(f"{kind.count:,} {kind.name}" for kind in self.kinds),
            "capacity": ", ".join(f"{asks:,} {human}" for human, asks in self.capacity.items()),
            "discount": None if self.average else self.discount,
        }

    @property
    def humans(self) -> tuple[str, ...]:
        """Everyone whom some unit can ask, in the order in which the kinds name them."""
        return tuple(self.capacity)

    @property
    def size(self) -> int:
        """The number of units."""
        return sum(kind.count for kind in self.kinds)

    @property
    def average(self) -> bool:
        """Whether totals are long-run averages per step."""
        return self.kinds[0].problem.rules.average

    @property
    def discount(self) -> float:
        """Gamma, which is 1 for the average."""
        return 1.0 if self.average else self.kinds[0].problem.discount

    @property
    def sign(self) -> float:
        """What turns a maximised reward into the user's value."""
        return self.kinds[0].problem.sign

    def with_capacity(self, capacity: int | Mapping[str, int]) -> "Fleet":
        """Return the fleet with another capacity. Humans who are not named keep theirs."""
        if isinstance(capacity, Mapping):
            capacity = self.capacity | dict(capacity)
        return Fleet(self.kinds, capacity, self.name)


def _check_can_share(problem: Problem) -> None:
    """Refuse a unit that has no part in a fleet, or whose options a dispatcher cannot keep."""
    if not problem.has_human:
        raise InputError("it has no human to ask, so it shares nothing; solve it on its own")
    for option in _OPTIONS_NOT_KEPT:
        if is_set(getattr(problem.rules, option)):
            raise UnsuitableError(
                f"a fleet cannot keep the option {option}, since whether a unit is served depends "
                "on the others; leave it out, or state it as a cost"
            )
    core = problem.core  # which refuses an estimate of choices that its log never showed
    needs_help = ~core.open_query[:, NOBODY]
    if needs_help.any():
        raise UnsuitableError(
            f"every action needs a human in {core.named(needs_help)}, and all may be busy; "
            "allow an action there without one, such as waiting"
        )


def _checked_kinds(given: Any) -> tuple[Kind, ...]:
    kinds = tuple(given) if isinstance(given, Iterable) else (given,)
    names = set()
    for kind in kinds:
        if not isinstance(kind, Kind):
            raise InputError(
                f"kinds holds a {type(kind).__name__}; expected Kind(name, problem, count)"
            )
        if kind.name in names:
            raise InputError(f"unit {kind.name!r}: two kinds have this name; give each its own")
        names.add(kind.name)
    size = sum(kind.count for kind in kinds)
    if size == 0:
        raise InputError("the fleet has no units; give some kind a count of at least 1")
    if size > MOST_UNITS:
        largest = max(kinds, key=lambda kind: kind.count)
        raise InputError(
            f"the fleet has {size:,} units, {largest.count:,} of them {largest.name!r}; "
            f"expected at most {MOST_UNITS:,}"
        )
    return kinds


def _criterion_in_words(problem: Problem) -> str:
    return "the long-run average" if problem.rules.average else f"the discount {problem.discount}"


def _check_adds_up_alike(problem: Problem, first: Kind) -> None:
    """Refuse a unit whose total cannot be added to that of the first kind."""
    own = _criterion_in_words(problem)
    other = _criterion_in_words(first.problem)
    if own != other:
        raise InputError(f"it has {own}, and {first.name!r} has {other}; they must be the same")
    if problem.minimise != first.problem.minimise:
        own, other = ("costs", "rewards") if problem.minimise else ("rewards", "costs")
        raise InputError(
            f"it gives {own}, and {first.name!r} gives {other}; all units must give the same"
        )


def _capacity_by_human(capacity: Any, kinds: tuple[Kind, ...]) -> dict[str, int]:
    humans = list(dict.fromkeys(human for kind in kinds for human in kind.problem.humans))
    if not isinstance(capacity, Mapping):
        check_whole("capacity", capacity, _MOST_CAPACITY)
        _check_one_human(kinds)
        return {humans[0]: int(capacity)}

    for kind in kinds:
        lacking = [human for human in kind.problem.humans if human not in capacity]
        if lacking:
            raise InputError(
                f"unit {kind.name!r}: it can ask {listing(lacking)}, but capacity names only "
                f"{listing(list(capacity)) or 'nobody'}; give each human a capacity, even if 0"
            )
    for human, asks in capacity.items():
        if human not in humans:
            names = listing([kind.name for kind in kinds])
            refusal = unknown("human", str(human), humans)
            raise InputError(f"capacity, for the units {names}: {refusal}")
        check_whole(f"capacity.{human}", asks, _MOST_CAPACITY)
    return {human: int(capacity[human]) for human in humans}


def _check_one_human(kinds: tuple[Kind, ...]) -> None:
    """Refuse one number as the capacity of several humans."""
    first = kinds[0]
    for kind in kinds:
        humans = kind.problem.humans
        if len(humans) > 1:
            example = ", ".join(f"{human} = 1" for human in humans)
            raise InputError(
                f"unit {kind.name!r}: it can ask {listing(humans)}, and capacity is one number; "
                f"give each human's, as in capacity = {{ {example} }}"
            )
        if humans != first.problem.humans:
            raise InputError(
                f"unit {kind.name!r}: its human is {listing(humans)}, and that of {first.name!r} "
                f"is {listing(first.problem.humans)}; name them alike, or give each a capacity"
            )
