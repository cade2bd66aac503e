"""The problem: the user's numbers as given, and the options, validated and frozen."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.criteria import Criterion
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY, Queries
from toc_opt.core.streams import Stream
from toc_opt.errors import InputError, listing
from toc_opt.problems.constraints import ask_costs, budget_constraints, caps_of, constraints_of
from toc_opt.problems.estimates import check_identified
from toc_opt.problems.factored_source import FactoredSource
from toc_opt.problems.layers import Layers, describe_human, in_layers
from toc_opt.problems.options import Options
from toc_opt.reductions.reduced import Reduced, for_solving, without_factors
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, freeze
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import card
from toc_opt.tables.factors import NO_FACTORS, Factors
from toc_opt.tables.table import Labels, Table

NO_ADVICE = "(no human)"
"""The one piece of advice of a problem that has no human. It can never be asked for."""

_LABELS_SHOWN = 4
"""So many of each kind are listed among a problem's facts."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Problem:
    """A budgeted transfer-of-control problem.

    Build one with `load`, `from_frames` or `from_arrays`. The process moves between *pairs* of a
    state, which the agent sees, and a hidden value, which only the humans see. Pairs are sorted
    by state, and terminal states have none.

    Attributes
    ----------
    discount : float
        Gamma. It plays no part under the option `average`.
    states, terminal, hidden, actions : tuple of str
        Labels. `states` leaves out the terminal ones.
    queries : Queries
        The humans, and the advice that each can give.
    pair_state, pair_hidden : ndarray of shape (pairs,)
    initial : ndarray of shape (pairs,)
        Alpha. What it lacks of one starts in a terminal state.
    draw : ndarray of shape (pairs,), or None
        The probability of each hidden value on arriving in its state, where that is fixed.
    query_layer : ndarray of shape (queries,), or None
        Where moves or rewards depend on who was asked, there is a *layer* of the actions for each
        kind of query, and this is the layer of nobody and of each human. Otherwise there is one.
    transition : sparse array of shape (pairs * layers * actions, landings)
        A *landing* is a state where there is a `draw`, and otherwise a pair.
    ending : sparse array of shape (pairs * layers * actions, terminal)
    says : ndarray of shape (pairs, advice of each human in turn)
    reward : ndarray of shape (pairs, layers * actions)
        Always maximised: where `minimise` is set it holds minus the user's costs.
    rules : Options
        The modelling options, which `with_rules` changes.
    given_options : frozenset of str
        Those that were set or cleared by an argument or a flag, and not by a file. They stand
        against the options that a policy has recorded.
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
    query_layer: IntArray | None = None
    rules: Options = field(default_factory=Options)
    given_options: frozenset[str] = frozenset()
    minimise: bool = False
    counts: Table | None = None
    factors: Factors = NO_FACTORS
    hidden_factors: Factors = NO_FACTORS
    origin: FactoredSource | None = None

    def __post_init__(self) -> None:
        checked_number("discount", self.discount, 0, 1)
        cells = len(self.states) * self.says.shape[1] * self.layers * len(self.actions)
        check_size("states times advice times actions", cells)
        freeze(*(getattr(self, part.name) for part in fields(self)))
        if not self.initial.any():
            raise InputError("start: every episode starts in a terminal state")
        if self.rules.average and self.terminal:
            raise InputError(
                "average is for a process that never ends, and this one has the terminal states "
                f"{listing(self.terminal)}; lead them back to the start, or give a discount"
            )
        has_finite_value = self.terminal or self.rules.horizon or self.rules.average
        if self.discount == 1 and not has_finite_value:
            raise InputError("discount 1 needs terminal states or a horizon")
        self._check_choices_remain()
        self._check_allowed_actions_move()

    def __repr__(self) -> str:
        states, advice, actions = self.shape
        sizes = f"{states:,} states, {advice:,} kinds of advice, {actions:,} actions"
        return f"<Problem {self.name!r}: {sizes}>"

    def _repr_html_(self) -> str:
        return card(f"Problem {self.name}", self.facts())

    def facts(self) -> dict[str, Any]:
        """Return what a person would want to know of the problem at a glance."""
        labels = {
            "seen factors": self.factors.names,
            "hidden factors": self.hidden_factors.names,
            "states": self.states,
            "terminal": self.terminal,
            "humans": self.humans if self.queries.named else (),
            "advice": self.advice if self.has_human else (),
            "actions": self.actions,
        }
        sizes = {
            kind: f"{len(names):,}: {listing(names, most=_LABELS_SHOWN)}"
            for kind, names in labels.items()
            if names
        }
        if not self.has_human:
            sizes["humans"] = "none, so it never asks"
        if self.changed_by_asking:
            sizes["an ask changes"] = ", ".join(self.changed_by_asking)
        return sizes | {
            "pairs": self.pairs,
            "transitions": int(self.transition.nnz + self.ending.nnz),
            "discount": None if self.rules.average else self.discount,
            "budget": self.rules.budget,
            "options": ", ".join(self.rules.in_force()) or None,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Leave what is cached out of a pickle."""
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

    @property
    def layers(self) -> int:
        """How many layers of actions there are: one, unless an ask changes moves or rewards."""
        return 1 if self.query_layer is None else int(self.query_layer.max()) + 1

    @property
    def layer_of_query(self) -> IntArray:
        """`query_layer`, written out even where there is one layer."""
        if self.query_layer is None:
            return np.zeros(len(self.queries), dtype=int)
        return self.query_layer

    @cached_property
    def changed_by_asking(self) -> tuple[str, ...]:
        """What depends on who was asked, in words. It is empty where an ask only informs."""
        changed = []
        if self.query_layer is not None:
            layers = Layers(self.query_layer, self.transition, self.ending, self.reward)
            if layers.moves_differ():
                changed.append("moves")
            if layers.rewards_differ():
                changed.append("costs" if self.minimise else "rewards")
        if self.rules.forbids_by_query:
            changed.append("what is forbidden")
        return tuple(changed)

    @cached_property
    def hidden_column(self) -> str:
        """The heading of hidden values in tables: "advice" where that is all they are."""
        if self.queries.advice != (self.hidden,):
            return "hidden"
        says_hidden_value = self.says[np.arange(self.pairs), self.pair_hidden] == 1
        return "advice" if says_hidden_value.all() else "hidden"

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
    def allowed_after(self) -> BoolArray:
        """The actions that are not forbidden after each query: (states, queries, actions)."""
        shape = (len(self.states), len(self.queries), len(self.actions))
        if self.rules.forbidden is None:
            return np.broadcast_to(True, shape)
        return np.broadcast_to(~self.rules.forbidden.reshape(shape[0], -1, shape[2]), shape)

    @cached_property
    def allowed(self) -> BoolArray:
        """The actions that are allowed after some query, of shape (states, actions)."""
        return np.asarray(self.allowed_after.any(axis=1))

    @cached_property
    def defined(self) -> BoolArray:
        """The cells of `reward` that have transitions; forbidden ones may lack them."""
        entries = np.diff(self.transition.indptr) + np.diff(self.ending.indptr)
        return np.asarray(entries > 0).reshape(self.reward.shape)

    @property
    def defined_after(self) -> BoolArray:
        """`defined`, of shape (pairs, queries, actions)."""
        return self.defined.reshape(self.pairs, self.layers, -1)[:, self.layer_of_query]

    @cached_property
    def open_query(self) -> BoolArray:
        """Whom each state may ask: some action must be allowed, and to obey, all the advice."""
        options = self.rules
        is_open = np.asarray(self.allowed_after.any(axis=2))
        if options.must_ask is not None:
            is_open[options.must_ask, NOBODY] = False
        if options.never_ask is not None:
            is_open[options.never_ask, NOBODY + 1 :] = False
        if not self.has_human:
            is_open[:, NOBODY + 1 :] = False
        if options.obey:
            pair, advice = np.nonzero(self.says)
            state = self.pair_state[pair]
            signal = advice + 1  # silence comes first
            query = self.queries.of_signal[signal]
            forbidden = ~self.allowed_after[state, query, self.signal_action[signal]]
            is_open[state[forbidden], query[forbidden]] = False
        return is_open

    def _open_action(self) -> BoolArray:
        """Return the (state, signal, action) choices. Under `obey`, advice leaves just its own."""
        is_open = self.allowed_after.take(self.queries.of_signal, axis=1)
        if self.rules.forbids_by_query:  # even the signals of a closed query keep an action
            is_open = np.where(is_open.any(axis=2, keepdims=True), is_open, self.allowed[:, None])
        if not self.rules.obey:
            return is_open
        obeying = is_open & (self.signal_action[:, None] == np.arange(len(self.actions)))
        can_obey = obeying.any(axis=2, keepdims=True)
        return np.where(can_obey, obeying, is_open)

    def _criterion(self) -> Criterion:
        if self.rules.average:
            return Criterion(1.0, average=True, steps=1.0)
        if self.discount < 1 and not self.ending.nnz:  # every policy takes the same steps
            return Criterion(self.discount, steps=float(self.initial.sum()) / (1 - self.discount))
        return Criterion(self.discount)

    @cached_property
    def core(self) -> Core:
        """The problem by position, with every option but the budget, the horizon and the caps."""
        check_identified(
            self.counts,
            self.rules,
            states=self.states,
            actions=self.actions,
            open_query=self.open_query,
            allowed=self.allowed_after[:, NOBODY],
        )
        silence = np.ones((self.pairs, 1))
        core = Core(
            criterion=self._criterion(),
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
            says=np.hstack([silence, self.says]),
            open_query=self.open_query,
            open_action=self._open_action(),
            reward=Stream(by_action=self.reward) + ask_costs(self.rules, self.queries) * -1,
            constraints=constraints_of(self.rules, self.queries),
            deterministic=self.rules.deterministic,
            sign=self.sign,
        )
        return core if self.query_layer is None else in_layers(core, self.query_layer)

    @cached_property
    def reduced(self) -> Reduced:
        """What solvers work on, and the way back from their policies."""
        reductions = for_solving(self.rules.horizon, caps_of(self.rules, self.queries))
        if self.factors:
            reductions.insert(0, without_factors(self.factors))
        return Reduced.of(self.core, reductions)

    def budget_in_force(self, budget: float | None) -> float:
        """Return the budget that is given, else the problem's own, else no limit."""
        chosen = self.rules.budget if budget is None else budget
        return 1.0 if chosen is None else checked_number("budget", chosen, 0, 1)

    def _check_choices_remain(self) -> None:
        """Refuse options that leave some state with no action, or with no query."""

        def named(states: Any) -> str:
            return listing(Labels(np.flatnonzero(states), self.states).tolist())

        has_action = self.allowed.any(axis=1)
        if not has_action.all():
            raise InputError(f"every action is forbidden in {named(~has_action)}")
        names_no_action = self.signal_action[NOBODY + 1 :] < 0
        if self.rules.obey and names_no_action.any():
            advice = self.queries.signal_advice.at(NOBODY + 1 + int(names_no_action.argmax()))
            raise InputError(f"obey needs advice that names an action, and {advice!r} does not")
        has_query = self.open_query.any(axis=1)
        if not has_query.all() and self.rules.forbids_by_query:
            raise InputError(
                f"no choice is left in {named(~has_query)}: whoever may be asked there, or nobody, "
                "leaves only actions that are forbidden"
            )
        if not has_query.all():
            raise InputError(
                f"asking is required in {named(~has_query)}, where never_ask, or obeying advice "
                "that is forbidden, rules it out"
            )

    def _check_allowed_actions_move(self) -> None:
        if self.defined.all():
            return
        lacking = self.allowed_after[self.pair_state] & ~self.defined_after
        if lacking.any():
            pair, query, action = np.argwhere(lacking)[0]
            where = Table("transition", self.pair_labels(), {}).describe(pair)
            if self.layers > 1:
                where += ", " + describe_human(("", *self.humans)[query])
            raise InputError(f"transition: no row for {where}, action {self.actions[action]!r}")


def budgeted(core: Core, budget: float) -> Core:
    """Return the core with the budget (Eq. 9) as its first constraint, unless that is 1."""
    return core.constrained([*budget_constraints(core.queries, budget), *core.constraints])
