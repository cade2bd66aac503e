"""The problem: dynamics, human, rewards and rules, validated and frozen."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse

from toc_opt.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    freeze,
    row_sums,
)
from toc_opt.core.linear import Halves
from toc_opt.errors import InputError, listing
from toc_opt.problems.graph import best_loop, reachable, staying_rows
from toc_opt.problems.rules import Rules, checked_number
from toc_opt.tables.table import Labels, Table
from toc_opt.wording import card

MOST_CELLS = 100_000_000
"""The most stored transitions, and the most cells in any one table over states or pairs."""

T = TypeVar("T")


def check_size(what: str, count: float) -> None:
    """Refuse a size over the limit, before anything of that size is made."""
    if count > MOST_CELLS:
        raise InputError(f"{what} come to {int(count):,}, over the limit of {MOST_CELLS:,}")


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A budgeted transfer-of-control problem.

    Build one with `load`, `from_frames` or `from_arrays`. The process moves between *pairs* of a
    state, which the agent sees, and a hidden value, which only the human sees. Pairs are sorted
    by state, and terminal states have none.

    Attributes
    ----------
    discount : float
        Gamma.
    states, terminal, hidden, advice, actions : tuple of str
        Labels. `states` leaves out the terminal ones.
    pair_state, pair_hidden : ndarray of shape (pairs,)
    initial : ndarray of shape (pairs,)
        Alpha. What it lacks of one starts in a terminal state.
    draw : ndarray of shape (pairs,), or None
        The probability of each hidden value on arriving in its state, in a fresh problem.
    transition : sparse array of shape (pairs * actions, landings)
        A *landing* is a state where there is a `draw`, and otherwise a pair.
    ending : sparse array of shape (pairs * actions, terminal)
    human : ndarray of shape (pairs, advice)
    reward : ndarray of shape (pairs, actions)
        Always maximised: where `minimise` is set it holds minus the user's costs.
    steps : int, optional
        Set where the states are those of a finite horizon, labelled ``state@step``.
    counts : Table, optional
        The observations behind an estimated problem.
    """

    name: str
    discount: float
    states: tuple[str, ...]
    terminal: tuple[str, ...]
    hidden: tuple[str, ...]
    advice: tuple[str, ...]
    actions: tuple[str, ...]
    pair_state: IntArray
    pair_hidden: IntArray
    initial: FloatArray
    draw: FloatArray | None
    transition: Sparse
    ending: Sparse
    human: FloatArray
    reward: FloatArray
    rules: Rules = field(default_factory=Rules)
    minimise: bool = False
    steps: int | None = None
    counts: Table | None = None

    def __post_init__(self) -> None:
        checked_number("discount", self.discount, 0, 1)
        check_size("states times advice times actions", np.prod(self.shape, dtype=float))
        freeze(*(getattr(self, part.name) for part in fields(self)))
        if not self.initial.any():
            raise InputError("start: every episode starts in a terminal state")
        self._check_rules()
        if self.discount == 1 and self.rules.horizon is None and self.steps is None:
            self._check_episodes()

    def __repr__(self) -> str:
        return "<Problem {!r}: {:,} states, {:,} kinds of advice, {:,} actions>".format(
            self.name, *self.shape
        )

    def _repr_html_(self) -> str:
        return card(f"Problem {self.name}", self.facts())

    def facts(self) -> dict[str, Any]:
        """Return what a person would want to know of the problem at a glance."""
        labels = {
            "states": self.states,
            "terminal": self.terminal,
            "advice": self.advice,
            "actions": self.actions,
        }
        sizes = {name: f"{len(x):,}: {listing(x, 4)}" for name, x in labels.items() if x}
        return sizes | {
            "pairs": self.pairs,
            "transitions": int(self.transition.nnz + self.ending.nnz),
            "discount": self.discount,
            "budget": self.rules.budget,
            "options": ", ".join(self.rules.in_force()) or None,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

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
    def first_pair(self) -> IntArray:
        """Where each state's pairs begin, and at the end their number."""
        return np.append(0, np.cumsum(np.bincount(self.pair_state, minlength=len(self.states))))

    @cached_property
    def by_state(self) -> Sparse:
        """The (states, pairs) matrix that sums over each state's pairs."""
        return csr(1.0, self.pair_state, np.arange(self.pairs), (len(self.states), self.pairs))

    @cached_property
    def arrival(self) -> Sparse:
        """The (landings, pairs) matrix of the probabilities of each pair on landing."""
        if self.draw is None:
            return sparse.eye_array(self.pairs, format="csr")
        return csr(self.draw, self.pair_state, np.arange(self.pairs), self.by_state.shape)

    @cached_property
    def landing(self) -> IntArray:
        """The landing of each pair."""
        return np.arange(self.pairs) if self.draw is None else self.pair_state

    @cached_property
    def hearing(self) -> Sparse:
        """`human` as a (pairs, states * advice) matrix."""
        states, advice, _ = self.shape
        pair, heard = np.nonzero(self.human)
        column = self.pair_state[pair] * advice + heard
        return csr(self.human[pair, heard], pair, column, (self.pairs, states * advice))

    @cached_property
    def heard(self) -> BoolArray:
        """Which advice can be given in each state, of shape (states, advice)."""
        return (row_sums(self.hearing.T) > 0).reshape(self.shape[:2])

    @cached_property
    def reveals(self) -> bool:
        """Whether state and advice together always tell the hidden value."""
        return bool(self.hearing.nnz == self.pairs == np.count_nonzero(self.heard))

    @cached_property
    def advice_action(self) -> IntArray:
        """The action with the same label as each piece of advice, or -1."""
        return Labels.of(self.advice).positions(self.actions)

    @cached_property
    def allowed(self) -> BoolArray:
        """The actions open to the agent alone, of shape (states, actions)."""
        if self.rules.forbidden is None:
            return np.ones((len(self.states), len(self.actions)), dtype=bool)
        return ~self.rules.forbidden

    @cached_property
    def allowed_advised(self) -> BoolArray:
        """The actions open after an ask, of shape (states, advice, actions)."""
        allowed = np.broadcast_to(self.allowed[:, None, :], self.shape)
        if not self.rules.obey:
            return allowed
        obeyed = allowed & (self.advice_action[:, None] == np.arange(len(self.actions)))
        return np.where(obeyed.any(axis=2, keepdims=True), obeyed, allowed)

    @cached_property
    def may_ask(self) -> BoolArray:
        """The states where asking is allowed. To obey, all the advice must be allowed too."""
        never = self.rules.never_ask
        may = np.ones(len(self.states), dtype=bool) if never is None else ~never
        if self.rules.obey:
            may &= ~(self.heard & ~self.allowed[:, self.advice_action]).any(axis=1)
        return may

    @cached_property
    def must_ask(self) -> BoolArray:
        must = self.rules.must_ask
        return np.zeros(len(self.states), dtype=bool) if must is None else must

    @cached_property
    def ask_cost(self) -> FloatArray:
        return np.zeros(len(self.states)) if self.rules.ask_cost is None else self.rules.ask_cost

    @cached_property
    def defined(self) -> BoolArray:
        """The (pair, action) cells that have transitions; forbidden ones may lack them."""
        entries = np.diff(self.transition.indptr) + np.diff(self.ending.indptr)
        return np.asarray(entries > 0).reshape(self.reward.shape)

    @cached_property
    def live(self) -> BoolArray:
        """The pairs that some policy reaches."""
        moves = self.chain(self.allowed[self.pair_state].astype(float))
        seen = reachable(moves, np.bincount(self.landing, self.initial, moves.shape[0]) > 0)
        return seen if self.draw is None else seen[self.pair_state] & (self.draw > 0)

    @cached_property
    def loop_reward(self) -> float | None:
        """At discount 1, a bound on the mean reward of never ending; None if all policies end."""
        finite = self.discount < 1 or self.steps or self.rules.horizon
        return None if finite else self._loop()[0]

    def chain(self, acting: FloatArray) -> Sparse:
        """Return the chain over landings when each pair acts as in `acting` (pairs, actions)."""
        flat, size = acting.ravel(), self.transition.shape[1]
        rows = np.flatnonzero(flat != 0).astype(self.transition.indptr.dtype)
        pair = rows // len(self.actions)
        weights = flat[rows] if self.draw is None else flat[rows] * self.draw[pair]
        bounds = np.append(0, np.cumsum(np.bincount(self.landing[pair], minlength=size)))
        if self.transition.nnz > size**2 / 10:
            mixing = sparse.csr_array((weights, rows, bounds), shape=(size, len(flat)))
            return mixing @ self.transition
        # Where rows seldom overlap, laying them side by side is far cheaper than adding them.
        part = self.transition[rows]
        part.data *= np.repeat(weights, np.diff(part.indptr))
        return sparse.csr_array((part.data, part.indices, part.indptr[bounds]), shape=(size, size))

    @cached_property
    def _halves(self) -> Halves:
        return Halves(self.transition)

    def expected_next(self, values: FloatArray) -> FloatArray:
        """Return the discounted next value of each (pair, action), given a value per landing."""
        return np.asarray(self._halves @ (self.discount * values)).reshape(self.reward.shape)

    def pair_labels(self) -> dict[str, Labels]:
        """Return the state and the hidden value of each pair; the latter may be the advice."""
        name = (
            "advice"
            if self.reveals
            and self.hidden == self.advice
            and (self.human.argmax(axis=1) == self.pair_hidden).all()
            else "hidden"
        )
        return {
            "state": Labels(self.pair_state, self.states),
            name: Labels(self.pair_hidden, self.hidden),
        }

    def _named(self, chosen: Any) -> str:
        return listing([self.states[s] for s in np.unique(chosen)])

    def _check_rules(self) -> None:
        if (none := ~self.allowed.any(axis=1)).any():
            raise InputError(f"every action is forbidden in {self._named(np.flatnonzero(none))}")
        if self.rules.obey and (self.advice_action < 0).any():
            advice = self.advice[int(self.advice_action.argmin())]
            raise InputError(f"obey needs advice that names an action, and {advice!r} does not")
        if (clash := self.must_ask & ~self.may_ask).any():
            raise InputError(
                f"asking is required in {self._named(np.flatnonzero(clash))}, where never_ask, or "
                "obeying advice that is forbidden, rules it out"
            )
        if (
            not self.defined.all()
            and (lacking := self.allowed[self.pair_state] & ~self.defined).any()
        ):
            pair, action = np.argwhere(lacking)[0]
            where = Table("transition", self.pair_labels(), {}).describe(pair)
            raise InputError(f"transition: no row for {where}, action {self.actions[action]!r}")

    def _loop(self) -> tuple[float | None, IntArray]:
        """Return the best mean reward of never ending, and the states where it is earned."""
        owner = np.repeat(np.arange(self.pairs), len(self.actions))
        usable = (self.allowed[self.pair_state] & self.live[:, None]).ravel()
        usable &= np.diff(self.ending.indptr) == 0
        if not usable.any():
            return None, owner[:0]
        rows = np.flatnonzero(
            staying_rows(self.transition, owner, np.where(self.live, self.landing, -1), usable)
        )
        if not len(rows):
            return None, rows
        reward = self.reward.ravel()[rows]
        if reward.max() < 0:
            return float(reward.max()), self.pair_state[owner[rows]]
        mean, used = best_loop(self.transition[rows] @ self.arrival, owner[rows], reward)
        return mean + 1e-12 * np.abs(reward).max(), self.pair_state[owner[rows[used]]]

    def _check_episodes(self) -> None:
        if not self.terminal:
            raise InputError("discount 1 needs terminal states or a horizon")
        if self.loop_reward is None:
            return
        if self.loop_reward >= 0:
            raise InputError(
                "at discount 1, a policy can go on for ever without losing reward in the states "
                f"{self._named(self._loop()[1])}; lower the discount, give the loop a cost, or "
                "make those states terminal"
            )
        open_ = self.allowed[self.pair_state]
        moves = self.chain(open_.astype(float))
        ends = entry_rows(self.ending)
        ends = ends[(open_ & self.live[:, None]).ravel()[ends]] // len(self.actions)
        exits = np.bincount(self.landing[ends], minlength=moves.shape[0]) > 0
        if (doomed := self.live & ~reachable(moves.T, exits)[self.landing]).any():
            raise InputError(
                "at discount 1, no terminal state can be reached from the states "
                f"{self._named(self.pair_state[doomed])}"
            )


def derived(function: Callable[[Problem], T]) -> Callable[[Problem], T]:
    """Keep what a function derives from a problem for as long as that problem lives."""

    @wraps(function)
    def cached(problem: Problem) -> T:
        store, key = problem.__dict__, f"_derived_{function.__name__}"
        if key not in store:
            found = function(problem)
            if found is problem:  # storing it would make a cycle, and delay freeing its memory
                return found
            store[key] = found
        return cast(T, store[key])

    return cached
