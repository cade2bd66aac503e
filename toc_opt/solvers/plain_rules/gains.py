"""What each choice gains in each state, to first order. Conditions are fitted to these gains."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.queries import Queries
from toc_opt.core.streams import Stream, priced
from toc_opt.solvers.plain_rules.choices import PlainRules, as_rows, closed_choices
from toc_opt.support.arrays import BoolArray, FloatArray, one_hot

_PRICE_MULTIPLES = ((1.0,), (0.8, 1.25), (0.3, 1.0, 3.0))  # the margin: none, narrow and wide
_SWITCHING_COSTS = (0.0, 1.0)  # in usual gains: all states that gain move, or the keener half
_NOBODY_TO_ASK = Queries(humans=(), advice=())
_TRACE = 1e-3  # the share of the weight that is spread over all states, visited or not
_PENALTY = 10.0  # times all there is to gain: enough to lose, and too little to drown the rest


@dataclass(frozen=True, eq=False)
class Gains:
    """What choices gain under each of a few *views*, such as a high and a low price of asking.

    A rule may choose differently in each view, so states that are on the margin get their own.

    Attributes
    ----------
    amounts : ndarray of shape (states, views, choices)
    """

    queries: Queries
    amounts: FloatArray

    def best_gain(self, sums: FloatArray) -> FloatArray:
        """Return the gain of the best choice for each column of sums, given views then choices.

        That is the sum over views of ``max_q (query[q] + sum_{s of q} max_a cell[s, a])``.
        """
        _, views, width = self.amounts.shape
        queries = len(self.queries)
        signals = len(self.queries.of_signal)
        by_view = sums.reshape(views, width, -1)
        cells = by_view[:, queries:].reshape(views, signals, (width - queries) // signals, -1)
        by_query = by_view[:, :queries] + self.queries.membership.T @ cells.max(axis=2)
        return np.asarray(by_query.max(axis=1).sum(axis=0).reshape(sums.shape[1:]))

    def best(self, sums: FloatArray) -> PolicyTable:
        """Return the best choice for each row of sums, which are in the layout of choices."""
        queries = len(self.queries)
        cells = sums[:, queries:].reshape(len(sums), len(self.queries.of_signal), -1)
        by_query = sums[:, :queries] + cells.max(axis=2) @ self.queries.membership
        return PolicyTable(by_query, cells).likeliest()

    def under_best(self, region: FloatArray) -> FloatArray:
        """Return what every state gains by the choice that is best for a region of states."""
        flat = self.amounts.reshape(len(self.amounts), -1)
        return np.asarray(flat @ self.chosen((region @ flat)[None])[0])

    def chosen(self, sums: FloatArray) -> FloatArray:
        """Return the best choices for each row of sums, both by view and then by choice."""
        best = self.best(sums.reshape(-1, self.amounts.shape[2]))
        joint = best.ask[:, self.queries.of_signal, None] * best.act
        return as_rows(best.ask, joint).reshape(sums.shape)


def _penalised(guide: Evaluation, amounts: FloatArray, closed: BoolArray) -> FloatArray:
    """Return the amounts with huge losses cut, and closed choices losing more than any of those."""
    at_stake = np.maximum(amounts, 0).sum() + guide.gap_scale.scale
    penalty = _PENALTY * at_stake + np.finfo(float).tiny
    # A closed choice must lose even to one that bears the whole penalty.
    return np.asarray(np.where(closed, -3 * penalty, np.maximum(amounts, -penalty)))


def _weights(guide: Evaluation) -> FloatArray:
    core = guide.core
    trace = _TRACE * guide.steps / len(core.states)
    return np.asarray(guide.visits + trace * core.usual_belief * core.live)


def gains_near(guide: Evaluation, prices: FloatArray, *, imitate: bool) -> Iterator[Gains]:
    """Yield the gains of imitating a policy, if wanted, and its slopes at multiples of the prices.

    Slopes are linear in the prices, so two linear solves serve every multiple.
    """
    core = guide.core
    closed = closed_choices(core)[:, None]

    def gains(views: list[FloatArray]) -> Gains:
        return Gains(core.queries, _penalised(guide, np.stack(views, axis=1), closed))

    if imitate:
        heard = (core.signal_matrix.T @ guide.visits).reshape(*core.shape[:2], 1)
        asked = guide.state_visits[:, None] * guide.table.ask
        yield gains([as_rows(asked, heard * guide.table.joint(core))])

    weights = _weights(guide)
    reward = as_rows(*slopes(guide, core.reward, weights))
    if not (prices > 0).any():
        yield gains([reward])
        return
    priced_use, _ = priced(Stream(), core.rows, prices)
    charge = as_rows(*slopes(guide, priced_use, weights))
    for multiples in _PRICE_MULTIPLES:
        yield gains([reward + multiple * charge for multiple in multiples])


def gains_among(rules: PlainRules, prices: FloatArray) -> Iterator[Gains]:
    """Yield what each state gains under each rule's present choices, less a cost of changing rule.

    The rules stand as the actions of an agent that has nobody to ask. Slopes hold only near the
    policy, so a cost on each visit that changes rule keeps the change small: it is a line search
    for the boundaries between rules.
    """
    guide = rules.evaluation
    core = guide.core
    weights = _weights(guide)
    choices = rules.choices.reshape(len(rules.partition), -1)
    lagrangian, _ = priced(core.reward, core.rows, prices)
    by_choice = as_rows(*slopes(guide, lagrangian, weights))
    by_rule = _penalised(guide, by_choice @ choices.T, closed_choices(core) @ choices.T > 0)
    present = one_hot(rules.partition.rule, len(choices))
    room = by_rule.max(axis=1) - (by_rule * present).sum(axis=1)
    if not room.any():
        return
    visits = core.by_state @ weights
    usual_gain = room.sum() / visits[room > 0].sum()
    for cost in _SWITCHING_COSTS:
        amounts = by_rule + cost * usual_gain * visits[:, None] * present
        yield Gains(_NOBODY_TO_ASK, as_rows(np.zeros((len(amounts), 1)), amounts)[:, None])
