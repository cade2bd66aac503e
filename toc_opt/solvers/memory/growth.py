"""Policy iteration on a table with memory, at given prices, that also adds and merges values.

The visits to a memory value are a belief over pairs. A point-based backup at that belief, of the
ask and the act together, gives its next rules. A belief that some step leads to, and that no value
serves well, becomes a new value. Every change is judged by exact evaluation.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.memory.backup import GreedyRules, greedy_rules, sum_by_state
from toc_opt.solvers.memory.effort import backup_work, evaluation_work, regret_work, values_work
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.merging import cheapest_merges, merged, regrets
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr, normalised, ranges

_VISIT_ROUNDING = 1e-12
"""A node with a smaller share of the visits has only their rounding, and counts as unvisited."""

_TRACE = 1e-7
"""The weight of an unvisited memory's belief, as a share of the visits: too little to sway a merge
that matters, and enough to keep its rules fit for use."""

_USUAL_BELIEF_IN_TRACE = 1e-9
_USUAL_BELIEF_IN_NEW = 1e-12
"""The weight of the usual belief in a state that a trace, or a new belief, rules out."""

_LEAST_GAIN = 1e-9
"""Values are solved to this share, so a rule that gains less may gain nothing."""

_TOTAL_ROUNDING = 1e-12
"""A step that loses only this share of the priced total has lost nothing."""

_MOST_ATTEMPTS = 5
_ATTEMPTS_WITH_UNVISITED = 2
_STEP_FACTOR = 3
"""A step that loses is tried again with a third of its changes, and the next that follows a gain
starts with three times as many. Only the first attempts also change unvisited nodes."""

_LEAST_CANDIDATES = 16
_CANDIDATES_PER_VALUE = 4
"""So many beliefs are drawn, and so many more for each memory value that is wanted."""

_UNVISITED_BOOST = 1e4
"""Draws from an unvisited memory get back a part of the weight that its trace lacks."""

_OTHER_QUERY_WEIGHT = 0.1
_OTHER_ACTION_CHANCE = 0.15
_OTHER_ACTION_WEIGHT = 0.2
"""Draws explore: every open query has some weight, and now and then the action is a random one.
The belief that such an action leads to counts for less."""

_GAIN_JITTER = 1e-9
"""Where no single step gains, two may. So chance orders the beliefs that gain nothing."""

_BELIEF_DIGITS = 9
"""New beliefs that agree to so many digits are the same."""


class Growth:
    """One table under improvement. Each table that it moves to is passed to `offer`.

    Attributes
    ----------
    current : MemoryEvaluation
    beliefs : ndarray of shape (memories, pairs)
        The visits, and a trace of what was last believed wherever there are none.
    work : float
        All that has been done so far.
    """

    def __init__(
        self,
        start: MemoryEvaluation,
        offer: Callable[[MemoryEvaluation], None] = lambda _: None,
        seed: int = 0,
    ) -> None:
        self.core = start.core
        self.offer = offer
        self.beliefs = np.tile(self.core.usual_belief, (len(start.table), 1))
        self.work = 0.0
        self._random = np.random.default_rng(seed)
        self._step_share = 1.0
        self._move_to(start)

    @property
    def size(self) -> int:
        """The number of memory values."""
        return len(self.current.table)

    def climb(self, prices: FloatArray, steps: int, least_gain: float, deadline: Deadline) -> None:
        """Take up to so many steps of policy iteration, while each gains at least `least_gain`."""
        for _ in range(steps):
            if deadline.passed:
                return
            before = self.current.priced(prices)
            better = self._improved(prices, deadline)
            if better is None:
                return
            self._move_to(better)
            if better.priced(prices) - before < least_gain:
                return

    def derandomise(self, prices: FloatArray, *, adopt: bool) -> None:
        """Offer the table of the best rules that draw nothing; `adopt` it even at a loss."""
        values = self._values(prices)
        if values is None:
            return
        rules = self._greedy_rules(prices, values, self.beliefs)
        trial = self._evaluate(self._greedy_table(rules, values))
        if trial is None:
            return
        if adopt:
            self._move_to(trial)
        else:
            self.offer(trial)

    def grow(self, prices: FloatArray, count: int) -> None:
        """Add up to so many memory values, for the likely beliefs at which a backup gains most."""
        core = self.core
        values = self._values(prices)
        if values is None:
            return
        draws = _LEAST_CANDIDATES + _CANDIDATES_PER_VALUE * count
        beliefs, weights = self._draw_next_beliefs(prices, values, draws)
        ruled_out = (sum_by_state(core, beliefs) == 0)[:, core.pair_state]
        beliefs += _USUAL_BELIEF_IN_NEW * core.usual_belief * ruled_out

        rules = self._greedy_rules(prices, values, beliefs)
        gain = rules.value.sum(axis=1) - (beliefs @ values.T).max(axis=1)
        if core.criterion.average:  # values are relative, and a backup adds one step's average
            gain -= self.current.priced(prices)
        jitter = _GAIN_JITTER * self._random.random(len(gain))
        order = np.argsort(-weights * (gain + jitter))
        _, distinct = np.unique(beliefs[order].round(_BELIEF_DIGITS), axis=0, return_index=True)
        new = order[np.sort(distinct)][:count]

        trial = self._evaluate(self.current.table.extended(rules.query[new], rules.choice[new]))
        if trial is not None:
            self.beliefs = np.vstack([self.beliefs, beliefs[new]])
            self._move_to(trial)

    def merge(
        self, prices: FloatArray, allowance: float, *, towards: int | None = None
    ) -> float | None:
        """Merge pairs of memory values, and return the loss; or None if none can be merged.

        The loss is within `allowance`. But a table with more values than `towards` goes half of
        the way there, at any loss.
        """
        values = self._values(prices)
        if values is None:
            return None
        before = self.current.priced(prices)
        surplus = 0 if towards is None else max(self.size - towards, 0)
        regret = regrets(self.core, self.beliefs, values)
        self.work += regret_work(self.core, self.size)
        merges = cheapest_merges(regret, allowance, surplus)
        while len(merges):
            trial = self._evaluate(merged(self.current.table, regret, merges))
            if trial is not None and (surplus or before - trial.priced(prices) <= allowance):
                kept, dropped = merges.T
                self.beliefs[kept] += self.beliefs[dropped]
                self.beliefs = np.delete(self.beliefs, dropped, axis=0)
                self._move_to(trial)
                return before - trial.priced(prices)
            merges = merges[: len(merges) // 2]
        return None

    def _move_to(self, evaluation: MemoryEvaluation) -> None:
        core = self.core
        node_visits = sum_by_state(core, evaluation.visits)
        self.current = evaluation
        self._visited = node_visits > _VISIT_ROUNDING * node_visits.sum()

        ruled_out = (sum_by_state(core, self.beliefs) == 0)[:, core.pair_state]
        mass = self.beliefs.sum(axis=1, keepdims=True)
        filler = _USUAL_BELIEF_IN_TRACE * core.usual_belief * (mass * ruled_out)
        trace = _TRACE * node_visits.sum() * normalised(self.beliefs + filler)
        self.beliefs = np.where(self._visited[:, core.pair_state], evaluation.visits, trace)
        self.offer(evaluation)

    def _evaluate(self, table: MemoryTable) -> MemoryEvaluation | None:
        trial = evaluation_if_any(self.core, table, like=self.current)
        self.work += evaluation_work(trial or self.current)
        return trial

    def _values(self, prices: FloatArray) -> FloatArray | None:
        """Return the table's values. If they lose their digits, no step can be steered by them."""
        self.work += values_work(self.current)
        try:
            return self.current.values(prices)
        except NoValueError:
            return None

    def _greedy_rules(
        self, prices: FloatArray, values: FloatArray, beliefs: FloatArray
    ) -> GreedyRules:
        reward, _ = priced(self.core.reward, self.core.rows, prices)
        self.work += backup_work(self.core, len(values), len(beliefs))
        return greedy_rules(self.core, reward, values, beliefs)

    def _greedy_table(self, rules: GreedyRules, values: FloatArray) -> MemoryTable:
        best_start = int((values @ self.core.initial).argmax())
        return MemoryTable.deterministic(
            self.core, rules.query, rules.choice, first_memory=best_start
        )

    def _improved(self, prices: FloatArray, deadline: Deadline) -> MemoryEvaluation | None:
        """Return the table after one step of policy iteration, unless every such step loses."""
        core = self.core
        values = self._values(prices)
        if values is None:
            return None
        rules = self._greedy_rules(prices, values, self.beliefs)
        greedy = self._greedy_table(rules, values)
        new_value = rules.value
        if core.criterion.average:  # values are relative, and say nothing of the start
            greedy = replace(greedy, start=self.current.table.start)
            new_value = new_value - self.current.priced(prices) * sum_by_state(core, self.beliefs)
        gain = new_value - sum_by_state(core, self.beliefs * values)
        gains = gain > _LEAST_GAIN * sum_by_state(core, self.beliefs * np.abs(values))
        if not gains.any():
            return None
        return self._backtrack(prices, greedy, gain, gains, deadline)

    def _backtrack(
        self,
        prices: FloatArray,
        greedy: MemoryTable,
        gain: FloatArray,
        gains: BoolArray,
        deadline: Deadline,
    ) -> MemoryEvaluation | None:
        """Take the greedy rule at ever fewer of the nodes that gain, until the total does not fall.

        Beliefs shift with the rules, so all the changes together can lose where the best few gain.
        """
        before = self.current.priced(prices)
        ranked = np.sort(gain[gains & self._visited])[::-1]
        share = min(_STEP_FACTOR * self._step_share, 1.0)
        for attempt in range(_MOST_ATTEMPTS):
            count = int(np.ceil(share * len(ranked)))
            threshold = ranked[count - 1] if count else np.inf
            changed = gains & (gain >= threshold)
            with_unvisited = attempt < _ATTEMPTS_WITH_UNVISITED
            if with_unvisited:
                changed |= gains & ~self._visited
            trial = self._evaluate(self.current.table.but(changed, greedy))
            if trial is not None and trial.priced(prices) >= before - _TOTAL_ROUNDING * abs(before):
                self._step_share = share
                return trial
            was_smallest_step = count <= 1 and not with_unvisited
            if was_smallest_step or deadline.passed:
                break
            share /= _STEP_FACTOR
        return None

    def _draw_next_beliefs(
        self, prices: FloatArray, values: FloatArray, count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Draw beliefs that one step leads to, and their weights. The last is the start."""
        core = self.core
        actions = core.shape[2]
        flow = self._signal_flow()
        cells = self._draw_cells(flow, count)
        memory, state, signal = np.unravel_index(cells, flow.shape)

        best_action = self._greedy_rules(prices, values, self.beliefs).choice.flat[cells] % actions
        lots = self._random.random((len(cells), actions)) * core.open_action[state, signal]
        explores = self._random.random(len(cells)) < _OTHER_ACTION_CHANCE
        action = np.where(explores, lots.argmax(axis=1), best_action)

        sizes = np.diff(core.first_pair)[state]
        pair = ranges(core.first_pair[state], sizes)
        draw = np.repeat(np.arange(len(cells)), sizes)
        posterior = self.beliefs[memory[draw], pair] * core.says[pair, signal[draw]]
        move = pair * actions + action[draw]
        acting = csr(posterior, draw, move, (len(cells), core.transition.shape[0]))
        beliefs = normalised(np.vstack([(acting @ core.transition).toarray(), core.initial]))
        weights = flow.flat[cells] * np.where(explores, _OTHER_ACTION_WEIGHT, 1.0)
        return beliefs, np.append(weights, 1.0)

    def _signal_flow(self) -> FloatArray:
        """Return the weight with which to draw each cell, which is a (memory, state, signal)."""
        core = self.core
        states, signals, _ = core.shape
        heard = (core.signal_matrix.T @ self.beliefs.T).T.reshape(-1, states, signals)
        heard *= np.where(self._visited.any(axis=1), 1.0, _UNVISITED_BOOST)[:, None, None]
        asking = self.current.table.ask + _OTHER_QUERY_WEIGHT * core.open_query
        return np.asarray(heard * asking[..., core.queries.of_signal])

    def _draw_cells(self, flow: FloatArray, count: int) -> IntArray:
        """Draw cells without replacement, by Gumbel keys. Too few are repeated, once an action."""
        cells = np.flatnonzero(flow)
        keys = self._random.gumbel(size=len(cells)) + np.log(flow.flat[cells])
        drawn = cells[np.argsort(-keys)][:count]
        return np.resize(drawn, min(count, len(cells) * self.core.shape[2]))
