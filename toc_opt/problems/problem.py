"""The problem: the user's numbers as given, and the rules, validated and frozen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.criteria import Criterion
from toc_opt.core.dynamics import check_size
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY, Queries
from toc_opt.core.streams import Stream
from toc_opt.errors import InputError, listing
from toc_opt.problems.constraints import ask_costs, budget_constraints, caps_of, constraints_of
from toc_opt.problems.options import Options
from toc_opt.reductions.counters import counter_shape
from toc_opt.reductions.reduced import Reduced, for_solving
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, freeze
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import card
from toc_opt.tables.factors import NO_FACTORS, Factors
from toc_opt.tables.table import Labels, Table

ProblemClass: TypeAlias = Literal["fresh", "persistent advice", "persistent hidden"]

NO_ADVICE = "(no human)"
"""The one piece of advice of a problem that has no human. It can never be asked for."""

_DYNAMICS = (
    *("states", "terminal", "hidden", "queries", "actions", "pair_state", "pair_hidden", "initial"),
    *("draw", "transition", "ending", "says", "reward", "minimise", "factors", "hidden_factors"),
)


@dataclass(frozen=True, eq=False)
class FactoredSource:
    """The small tables of a factored problem, and the attributes that were built from them."""

    moves: Mapping[str, Table]
    tables: Mapping[str, Table]
    built: tuple[Any, ...]

    @classmethod
    def of(
        cls, problem: "Problem", moves: Mapping[str, Table], tables: Mapping[str, Table]
    ) -> "FactoredSource":
        return cls(moves, tables, tuple(getattr(problem, name) for name in _DYNAMICS))

    def describes(self, problem: "Problem") -> bool:
        """Return whether none of those attributes has been replaced since."""
        return all(getattr(problem, n) is x for n, x in zip(_DYNAMICS, self.built, strict=True))


@dataclass(frozen=True)
class _WithoutFactors:
    """The reduction to a core, which knows nothing of factors. Its way back restores them."""

    factors: Factors

    def __call__(self, core: Core) -> tuple[Core, "_WithoutFactors"]:
        return core, self

    def lift(self, policy: Policy) -> Policy:
        return policy.but(factors=self.factors)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Problem:
    """A budgeted transfer-of-control problem.

    Build one with `load`, `from_frames` or `from_arrays`. The process moves between *pairs* of a
    state, which the agent sees, and a hidden value, which only the humans see. Pairs are sorted
    by state, and terminal states have none.

    Attributes
    ----------
    discount : float
        Gamma. It plays no part under the rule `average`.
    states, terminal, hidden, actions : tuple of str
        Labels. `states` leaves out the terminal ones.
    queries : Queries
        The humans, and the advice that each can give.
    pair_state, pair_hidden : ndarray of shape (pairs,)
    initial : ndarray of shape (pairs,)
        Alpha. What it lacks of one starts in a terminal state.
    draw : ndarray of shape (pairs,), or None
        The probability of each hidden value on arriving in its state, where that is fixed.
    transition : sparse array of shape (pairs * actions, landings)
        A *landing* is a state where there is a `draw`, and otherwise a pair.
    ending : sparse array of shape (pairs * actions, terminal)
    says : ndarray of shape (pairs, advice of each human in turn)
    reward : ndarray of shape (pairs, actions)
        Always maximised: where `minimise` is set it holds minus the user's costs.
    rules : Options
        The modelling options, which `with_rules` changes.
    counts : Table, optional
        The observations behind an estimated problem.
    factors, hidden_factors : Factors
        The `names` and ordered `values` of the factors of a state, and of a hidden value. Each is
        false if there are none.
    origin : FactoredSource, optional
        The small tables of a factored problem, which `save` writes.
    """

    name: str
    discount: float
    states: tuple[str, ...]
    terminal: tuple[str, ...]
    hidden: tuple[str, ...]
    queries: Queries
    actions: tuple[str, ...]
    pair_state: IntArray
    pair_hidden: IntArray
    initial: FloatArray
    draw: FloatArray | None
    transition: Sparse
    ending: Sparse
    says: FloatArray
    reward: FloatArray
    rules: Options = field(default_factory=Options)
    minimise: bool = False
    counts: Table | None = None
    factors: Factors = NO_FACTORS
    hidden_factors: Factors = NO_FACTORS
    origin: FactoredSource | None = None

    def __post_init__(self) -> None:
        checked_number("discount", self.discount, 0, 1)
        cells = len(self.states) * self.says.shape[1] * len(self.actions)
        check_size("states times advice times actions", cells)
        freeze(*(getattr(self, part.name) for part in fields(self)))
        if not self.initial.any():
            raise InputError("start: every episode starts in a terminal state")
        if self.rules.average and self.terminal:
            raise InputError(
                "average is for a process that never ends, and this one has the terminal states "
                f"{listing(self.terminal)}; lead them back to the start, or give a discount"
            )
        if self.discount == 1 and not (self.terminal or self.rules.horizon or self.rules.average):
            raise InputError("discount 1 needs terminal states or a horizon")
        self._check_rules()

    def __repr__(self) -> str:
        return "<Problem {!r}: {:,} states, {:,} kinds of advice, {:,} actions>".format(
            self.name, *self.shape
        )

    def _repr_html_(self) -> str:
        return card(f"Problem {self.name}", self.facts())

    def facts(self) -> dict[str, Any]:
        """Return what a person would want to know of the problem at a glance."""
        labels = {
            "seen factors": self.factors.names,
            "hidden factors": self.hidden_factors.names,
            "states": self.states,
            "terminal": self.terminal,
            "humans": self.humans * self.queries.named,
            "advice": self.advice * self.has_human,
            "actions": self.actions,
        }
        sizes = {name: f"{len(x):,}: {listing(x, 4)}" for name, x in labels.items() if x}
        sizes |= {} if self.has_human else {"humans": "none, so it never asks"}
        return sizes | {
            "pairs": self.pairs,
            "transitions": int(self.transition.nnz + self.ending.nnz),
            "discount": None if self.rules.average else self.discount,
            "budget": self.rules.budget,
            "options": ", ".join(self.rules.in_force()) or None,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def humans(self) -> tuple[str, ...]:
        return self.queries.humans

    @property
    def has_human(self) -> bool:
        """Whether there is anyone to ask."""
        return self.queries.advice != ((NO_ADVICE,),)

    @property
    def advice(self) -> tuple[str, ...]:
        """The advice that any human can give."""
        return self.queries.all_advice

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of states, of kinds of advice and of actions."""
        return len(self.states), len(self.advice), len(self.actions)

    @property
    def sign(self) -> float:
        """What turns a maximised reward into the user's value."""
        return -1.0 if self.minimise else 1.0

    @property
    def pairs(self) -> int:
        return len(self.pair_state)

    @cached_property
    def hidden_column(self) -> str:
        """The heading of hidden values in tables: "advice" where that is all they are."""
        same = self.queries.advice == (self.hidden,)
        return (
            "advice"
            if same and (self.says[np.arange(self.pairs), self.pair_hidden] == 1).all()
            else "hidden"
        )

    @cached_property
    def state_columns(self) -> dict[str, Labels]:
        """Each factor's value in each of `states`, coded by its place in the factor's order."""
        return self.factors.columns(self.states)

    def pair_labels(self) -> dict[str, Labels]:
        """Return the state and the hidden value of each pair."""
        hidden = Labels(self.pair_hidden, self.hidden)
        return {"state": Labels(self.pair_state, self.states), self.hidden_column: hidden}

    @cached_property
    def signal_action(self) -> IntArray:
        """The action with the same label as each signal's advice, or -1."""
        return self.queries.signal_advice.positions(self.actions)

    @cached_property
    def allowed(self) -> BoolArray:
        """The actions that are not forbidden, of shape (states, actions)."""
        if self.rules.forbidden is None:
            return np.ones((len(self.states), len(self.actions)), dtype=bool)
        return ~self.rules.forbidden

    @cached_property
    def defined(self) -> BoolArray:
        """The (pair, action) cells that have transitions; forbidden ones may lack them."""
        entries = np.diff(self.transition.indptr) + np.diff(self.ending.indptr)
        return np.asarray(entries > 0).reshape(self.reward.shape)

    @cached_property
    def open_query(self) -> BoolArray:
        """Whom each state may ask. To obey a human, all the advice there must be allowed."""
        rules, allowed = self.rules, np.ones((len(self.states), len(self.queries)), dtype=bool)
        if rules.must_ask is not None:
            allowed[rules.must_ask, NOBODY] = False
        if rules.never_ask is not None:
            allowed[rules.never_ask, NOBODY + 1 :] = False
        if not self.has_human:
            allowed[:] = np.arange(len(self.queries)) == NOBODY
        if rules.obey:
            pair, said = np.nonzero(self.says)
            barred = ~self.allowed[self.pair_state[pair], self.signal_action[said + 1]]
            allowed[self.pair_state[pair[barred]], self.queries.of_signal[said[barred] + 1]] = False
        return allowed

    @cached_property
    def core(self) -> Core:
        """The problem by position, with every rule but the budget, the horizon and the caps."""
        rules, signals = self.rules, len(self.signal_action)
        open_action = np.repeat(self.allowed[:, None], signals, axis=1)
        if rules.obey:
            obeyed = open_action & (self.signal_action[:, None] == np.arange(len(self.actions)))
            open_action = np.where(obeyed.any(axis=2, keepdims=True), obeyed, open_action)
        criterion = (
            Criterion(1.0, average=True, steps=1.0) if rules.average else Criterion(self.discount)
        )
        if criterion.discount < 1 and not self.ending.nnz:
            criterion = Criterion(
                self.discount, steps=float(self.initial.sum()) / (1 - self.discount)
            )
        return Core(
            criterion=criterion,
            states=Labels(np.arange(len(self.states)), self.states),
            terminal=self.terminal,
            hidden={self.hidden_column: Labels(self.pair_hidden, self.hidden)},
            actions=self.actions,
            queries=self.queries,
            pair_state=self.pair_state,
            initial=self.initial,
            draw=self.draw,
            moves=self.transition,
            ending=self.ending,
            says=np.hstack([np.ones((self.pairs, 1)), self.says]),
            open_query=self.open_query,
            open_action=open_action,
            reward=Stream(self.reward) + ask_costs(rules, self.queries) * -1,
            constraints=constraints_of(rules, self.queries),
            deterministic=rules.deterministic,
            sign=self.sign,
        )

    @cached_property
    def reduced(self) -> Reduced:
        """What solvers work on, and the way back from their policies."""
        reductions = for_solving(self.rules.horizon, caps_of(self.rules, self.queries))
        if self.factors:
            reductions.insert(0, _WithoutFactors(self.factors))
        return Reduced.of(self.core, reductions)

    def budget_in_force(self, budget: float | None) -> float:
        """Return the budget that is given, else the problem's own, else no limit."""
        chosen = self.rules.budget if budget is None else budget
        return 1.0 if chosen is None else checked_number("budget", chosen, 0, 1)

    def _check_rules(self) -> None:
        def named(states: Any) -> str:
            return listing(Labels(np.flatnonzero(states), self.states).tolist())

        if (none := ~self.allowed.any(axis=1)).any():
            raise InputError(f"every action is forbidden in {named(none)}")
        if self.rules.obey and (odd := np.flatnonzero(self.signal_action[1:] < 0)).size:
            advice = self.queries.signal_advice.at(odd[0] + 1)
            raise InputError(f"obey needs advice that names an action, and {advice!r} does not")
        if (clash := ~self.open_query.any(axis=1)).any():
            raise InputError(
                f"asking is required in {named(clash)}, where never_ask, or obeying advice that "
                "is forbidden, rules it out"
            )
        if (
            not self.defined.all()
            and (lacking := self.allowed[self.pair_state] & ~self.defined).any()
        ):
            pair, action = np.argwhere(lacking)[0]
            where = Table("transition", self.pair_labels(), {}).describe(pair)
            raise InputError(f"transition: no row for {where}, action {self.actions[action]!r}")


def budgeted(core: Core, budget: float) -> Core:
    """Return the core with the budget (Eq. 9) as its first constraint, unless that is 1."""
    return core.constrained([*budget_constraints(core.queries, budget), *core.constraints])


def counter_size(problem: Problem) -> int:
    """Return the most copies of each state that the horizon and the caps need, without any work."""
    caps = caps_of(problem.rules, problem.queries)
    return math.prod(counter_shape(problem.rules.horizon, caps))


def problem_class(problem: Problem) -> ProblemClass:
    """Return what carries over between steps, judged from the numbers and within the rules.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    {"fresh", "persistent advice", "persistent hidden"}
    """
    core = problem.reduced.core
    return "fresh" if core.fresh else "persistent advice" if core.reveals else "persistent hidden"
