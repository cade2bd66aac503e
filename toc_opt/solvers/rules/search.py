"""The best list of rules: fit conditions to a policy's slopes, tune the choices, and repeat.

Given the conditions, an agent that follows rules sees only which rule applies. That is an ordinary
problem with a persistent hidden value, so the ascent and the repair serve it as they are.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, csr, normalised, one_hot
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.rules.conditions import Condition, Feature, Fitter, Gains, first_met
from toc_opt.tables.table import Labels

_VIEWS = ((), (1.0,), (0.8, 1.25), (0.3, 1.0, 3.0))
"""The multiples of the prices at which conditions are fitted together. With none, they imitate."""

_ROUNDS = 3
_WORTH_A_RULE = 1e-4
"""The relative gain for which a list gets another rule, or a rule a random choice."""


@dataclass(frozen=True, eq=False)
class RuleList:
    """Each rule's condition, the rule of each state, and the choices on a core of the rules."""

    conditions: dict[int, Condition]
    rule: IntArray
    evaluation: Evaluation
    prices: FloatArray

    def table(self, core: Core) -> PolicyTable:
        """Return the policy by state."""
        own = self.evaluation.table
        return PolicyTable.of(core, own.ask[self.rule], own.act[self.rule])


def _live(core: Core) -> BoolArray:
    return np.asarray(core.by_state @ core.live > 0)


def _seeing_only(core: Core, rule: IntArray) -> Core | None:
    """Return the core whose states are the rules, or None if some rule has no choice left."""
    (states, signals, actions), rules = core.shape, int(rule.max()) + 1
    members = csr(_live(core), rule, np.arange(states), (rules, states))
    barred = (~core.open_action & core.possible[:, :, None]).reshape(states, -1)
    open_action = (members @ barred == 0).reshape(rules, signals, actions)
    stuck = ~open_action.any(axis=2)
    open_query = (members @ ~core.open_query == 0) & (stuck @ core.queries.membership == 0)
    if not open_query.any(axis=1).all():
        return None
    anywhere = (members @ core.open_action.reshape(states, -1) > 0).reshape(open_action.shape)
    order = np.argsort(rule[core.pair_state], kind="stable")
    rows = (order[:, None] * actions + np.arange(actions)).ravel()
    check_size("transitions by pair", np.bincount(core.landing)[core.transition.indices].sum())

    def by_pair(stream: Stream) -> Stream:
        if stream.by_query is not None and len(stream.by_query) > 1:
            by_query = np.broadcast_to(stream.by_query, core.open_query.shape)
            heard = by_query[core.pair_state][:, core.queries.of_signal, None]
            stream = replace(stream, by_query=None) + Stream(by_signal=np.tile(heard, actions))
        return stream.taken(None, order)

    return replace(
        core,
        states=Labels.of(range(rules)),
        hidden={"hidden": Labels.of(range(core.pairs))},
        pair_state=rule[core.pair_state[order]],
        initial=core.initial[order],
        draw=None,
        moves=sparse.csr_array(core.transition[rows] @ core.arrival[:, order]),
        ending=core.ending[rows],
        says=core.says[order],
        open_query=open_query,
        open_action=anywhere & (open_action | stuck[:, :, None]),
        reward=by_pair(core.reward),
        constraints=tuple(constraint.mapped(by_pair) for constraint in core.constraints),
    )


def _gains(evaluation: Evaluation, prices: FloatArray, views: Sequence[float]) -> Gains:
    """Return what each choice gains at multiples of the prices. A closed one loses most of all."""
    core = evaluation.core
    trace = 1e-3 * evaluation.steps / len(core.states) * core.usual_belief * core.live
    parts = []
    for factor in views:
        reward = priced(core.reward, core.rows, factor * prices)[0]
        by_query, cells = slopes(evaluation, reward, evaluation.visits + trace)
        parts.append(np.hstack([by_query, cells.reshape(len(cells), -1)]))
    if not views:
        table, visits = evaluation.table, evaluation.state_visits[:, None]
        heard = (core.signal_matrix.T @ evaluation.visits).reshape(*core.shape[:2], 1)
        cells = (heard * table.joint(core)).reshape(len(visits), -1)
        parts.append(np.hstack([visits * table.ask, cells]))
    amounts = np.stack(parts, axis=1)
    barred = (~core.open_action & core.possible[:, :, None]).reshape(len(amounts), -1)
    closed = np.hstack([~core.open_query, barred]) & _live(core)[:, None]
    # A huge penalty needs no more weight than makes it lose, and would drown the rest.
    most = 10 * np.maximum(amounts, 0).sum() + 10 * evaluation.yardstick.scale + 1e-300
    return Gains(core.queries, np.where(closed[:, None], -3 * most, np.maximum(amounts, -most)))


class RuleSearch:
    """Keeps the best list so far, which is within the constraints of the core."""

    def __init__(self, core: Core, features: Sequence[Feature]) -> None:
        self.core, self.features = core, features
        self.best: RuleList | None = None
        self._tuned: dict[bytes, RuleList | None] = {}

    def _starts(
        self, seen: Core, rule: IntArray, guide: Evaluation, gains: Gains
    ) -> Iterator[PolicyTable]:
        """Yield each rule's best choice by the gains, and what the guide does there on average."""
        states, shape = len(rule), (len(seen.states), len(rule))
        sums = csr(1.0, rule, np.arange(states), shape) @ gains.amounts.mean(axis=1)
        _, query, action = gains.best(sums[:, None])
        yield PolicyTable.of(
            seen, one_hot(query[:, 0], len(seen.queries)), one_hot(action[:, 0], seen.shape[2])
        )
        mean = csr(guide.state_visits + 1e-9 * guide.steps, rule, np.arange(states), shape)
        act = (mean @ guide.table.act.reshape(states, -1)).reshape(seen.shape)
        yield PolicyTable.of(seen, mean @ guide.table.ask, act)

    def _tune(
        self, conditions: list[Condition], guide: Evaluation, gains: Gains, deadline: Deadline
    ) -> RuleList | None:
        """Return the list with the best choices found for these conditions."""
        states = len(self.core.states)
        used = np.unique(first_met(conditions, states)[_live(self.core)])
        conditions = [*(conditions[at] for at in used[:-1]), {}]
        rule = first_met(conditions, states)
        if (key := rule.tobytes()) in self._tuned:
            return self._tuned[key]
        self._tuned[key] = None
        if (seen := _seeing_only(self.core, rule)) is None:
            return None
        best, prices = Incumbent(seen), np.zeros(len(seen.rows))
        for start in self._starts(seen, rule, guide, gains):
            if deadline.passed and (best.evaluation or self.best):
                break
            best.offer(start)
            if deadline.passed:
                continue
            ascent = Ascent(seen, deadline)
            if best.offer(ascent.climb(start, tolerance=1e-6)) or not prices.any():
                prices = ascent.prices
        if best.evaluation is not None:
            best.evaluation.lighten()
            self._tuned[key] = RuleList(dict(enumerate(conditions)), rule, best.evaluation, prices)
        return self._tuned[key]

    def _consider(self, found: RuleList) -> None:
        if self.best is not None:
            extra = len(found.conditions) - len(self.best.conditions)
            gained = found.evaluation.reward - self.best.evaluation.reward
            if gained <= _WORTH_A_RULE * extra * self.best.evaluation.yardstick.scale:
                return
        self.best = found

    def improve(self, most: int, guide: Evaluation, prices: FloatArray, deadline: Deadline) -> None:
        """Look for lists of at most so many rules, from a guide and from the best list so far."""
        for turn in range(_ROUNDS):
            before = self.best
            for views in _VIEWS if prices.any() else _VIEWS[:2]:
                gains = _gains(guide, prices, views)
                fitter, blank = Fitter(self.features, gains, deadline), [Condition()]
                for grown in [blank, [*self.best.conditions.values()]] if self.best else [blank]:
                    if found := self._tune(fitter.fitted(most, grown), guide, gains, deadline):
                        self._consider(found)
                    if deadline.passed:
                        return
            if self.best is None or (turn and self.best is before):
                return
            guide, prices = Evaluation(self.core, self.best.table(self.core)), self.best.prices


def _plainest(found: RuleList, deadline: Deadline) -> RuleList:
    """Return the list with as few random choices as cost nothing, and those in round figures."""
    seen, best = found.evaluation.core, Incumbent(found.evaluation.core)
    best.evaluation, allowance = found.evaluation, _WORTH_A_RULE * found.evaluation.yardstick.scale
    best.tidy()
    for part in (part for part in ("act", "ask") if not deadline.passed):
        assert best.table
        pure = getattr(best.table.likeliest(), part)
        best.offer(replace(best.table, **{part: pure}), allowance=allowance)
    assert best.table and best.evaluation
    for steps, whole in ((n, f) for n in (100, 1000, 100_000) for f in (np.round, np.floor)):
        ask, act = whole(best.table.ask * steps), np.round(best.table.act * steps)
        ask[:, NOBODY] = np.maximum(steps - ask[:, NOBODY + 1 :].sum(axis=1), 0)
        with suppress(NoValueError):
            trial = Evaluation(seen, PolicyTable.of(seen, normalised(ask), act))
            within = all(trial.excess(constraint) <= 1e-12 for constraint in seen.constraints)
            if within and trial.reward + 5 * allowance >= best.reward:
                return replace(found, evaluation=trial)
    return replace(found, evaluation=best.evaluation)


def _shortest(found: RuleList, core: Core) -> RuleList:
    """Return the list without the tests and rules that change nothing."""
    table, live, states = found.evaluation.table, _live(core), len(core.states)
    choices = table.joint(found.evaluation.core).reshape(len(table.ask), -1)
    kind = np.unique(choices, axis=0, return_inverse=True)[1].ravel()
    kept = found.conditions

    def applying(rules: dict[int, Condition]) -> IntArray:
        return np.array(list(rules))[first_met(list(rules.values()), states)]

    for at, condition in [*found.conditions.items()][:-1]:
        for feature in (None, *condition):
            if at in kept:
                fewer = {own: x for own, x in kept[at].items() if own is not feature}
                trial = {own: x for own, x in (kept | {at: fewer}).items() if feature or own != at}
                if (kind[applying(trial)] == kind[found.rule])[live].all() and (
                    fewer or not feature
                ):
                    kept = trial
    return replace(found, conditions=kept, rule=applying(kept))


def best_rules(
    guide: Evaluation,
    prices: FloatArray,
    features: Sequence[Feature],
    most: int,
    deadline: Deadline,
) -> RuleList | None:
    """Return the best list found of at most so many rules, given a good table and its prices."""
    search, sizes, searching = RuleSearch(guide.core, features), [1], deadline.part(0.85)
    while sizes[-1] < min(most, len(guide.core.states)):
        sizes.append(min(max(sizes[-1] + 1, sizes[-1] * 5 // 4), most))
    for at, size in enumerate(sizes):
        with suppress(NoValueError):
            search.improve(size, guide, prices, searching.part(size / sum(sizes[at:])))
        best = search.best
        if best and (searching.passed or best.evaluation.gap(guide.reward) <= _WORTH_A_RULE):
            break
    return search.best and _shortest(_plainest(search.best, deadline), guide.core)
