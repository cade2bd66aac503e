"""The best policy so far. Whatever a solver offers is evaluated, and repaired if need be."""

from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import ask_gain, choice_values, completed
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.core.tolerances import REPAIR_TOLERANCE
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Candidate, Keep
from toc_opt.solvers.local.starts import as_if_fresh
from toc_opt.support.arrays import BoolArray, FloatArray, normalised, one_hot

_NOISE = 1e-7


def _noisy(table: PolicyTable) -> bool:
    return any(((part > 0) & (part < _NOISE)).any() for part in (table.ask, table.act))


def _denoised(table: PolicyTable) -> PolicyTable:
    return PolicyTable(*(normalised(part * (part >= _NOISE)) for part in (table.ask, table.act)))


def _fewer_asks(table: PolicyTable, where: BoolArray, factor: float) -> PolicyTable:
    """Return the table with the asks in some states multiplied by a factor."""
    ask = table.ask.copy()
    ask[where, NOBODY + 1 :] *= factor
    ask[where, NOBODY] = 1 - ask[where, NOBODY + 1 :].sum(axis=1)
    return PolicyTable(np.maximum(ask, 0), table.act)


def _limits_asks(constraint: Constraint) -> bool:
    return constraint.side > 0 and constraint.amount.by_query is not None


class Incumbent:
    """Keeps the best table that is within every constraint of a core, and offers it to `keep`."""

    def __init__(self, core: Core, keep: Keep | None = None) -> None:
        self.core = core
        self.keep = keep
        self.evaluation: Evaluation | None = None

    @property
    def table(self) -> PolicyTable | None:
        return self.evaluation.table if self.evaluation else None

    @property
    def reward(self) -> float:
        return -np.inf if self.evaluation is None else self.evaluation.reward

    def gap(self, bound: float) -> float:
        return np.inf if self.evaluation is None else self.evaluation.gap(bound)

    def offer(
        self, table: PolicyTable | None, visits: FloatArray | None = None, allowance: float = 0.0
    ) -> bool:
        """Keep the table, repaired if need be, if it is the best or within `allowance` of it."""
        if table is None:
            return False
        try:
            candidate = self._repaired(table, visits)
            better = candidate is not None and candidate.reward + allowance > self.reward
        except NoValueError:
            candidate, better = None, False
        if better:
            self.evaluation = candidate
            self.pass_on()
        # A solver's noise may be all that leads into an endless loop, a penalty or a breach.
        return (_noisy(table) and self.offer(_denoised(table), allowance=allowance)) or better

    def pass_on(self, bound: float | None = None, bound_source: str | None = None) -> None:
        """Offer the best table, with any bound, in case the search is abandoned."""
        if self.keep and (best := self.evaluation):
            self.keep(lambda: Candidate(best.table, best.visits, bound, bound_source))

    def tidy(self) -> None:
        """Remove noise and idle asks where that costs nothing, and complete the unused rules."""
        if self.evaluation is None:
            return
        allowance = self.evaluation.gap_scale.resolution / 10
        if _noisy(self.evaluation.table):
            self.offer(_denoised(self.evaluation.table), allowance=100 * allowance)
        with suppress(NoValueError):
            for change in (
                completed,
                self._without_ignored_asks,
                self._without_idle_asks,
                self._thriftiest,
            ):
                if (table := change(self.evaluation)) is not None:
                    self._try(table, allowance)

    def _try(self, table: PolicyTable, allowance: float) -> None:
        assert self.evaluation
        with suppress(NoValueError):
            candidate = Evaluation(self.core, table, self.evaluation.visits)
            within = self._excess(candidate) <= max(self._excess(self.evaluation), 0)
            if within and candidate.reward + allowance >= self.reward:
                self.evaluation = candidate

    def _optional_asks(self, table: PolicyTable) -> BoolArray:
        return self.core.open_query[:, NOBODY] & (table.ask[:, NOBODY] < 1)

    def _without_ignored_asks(self, evaluation: Evaluation) -> PolicyTable | None:
        """Return the table that acts alone, in just the same way, where advice changes nothing."""
        core, table = self.core, evaluation.table
        used = (
            core.possible
            & (table.ask[:, core.queries.of_signal] > 0)
            & (core.queries.of_signal != NOBODY)
        )
        spread = np.where(used[:, :, None], table.act, 0).max(axis=1) - np.where(
            used[:, :, None], table.act, 1
        ).min(axis=1)
        ignored = self._optional_asks(table) & (spread.max(axis=1) < _NOISE)
        if not ignored.any() or core.signal_layer is not None:
            return None
        act = table.act.copy()
        act[ignored, NOBODY] = normalised((core.by_state @ evaluation.acting)[ignored])
        return _fewer_asks(PolicyTable(table.ask, act), ignored, 0.0)

    def _without_idle_asks(self, evaluation: Evaluation) -> PolicyTable | None:
        """Return the table that takes the best action alone, where an ask gains nothing over it."""
        table = evaluation.table
        if not (optional := self._optional_asks(table)).any():
            return None
        gain = (ask_gain(evaluation) * table.ask).sum(axis=1)
        idle = optional & (gain <= 1e-3 * evaluation.gap_scale.resolution / evaluation.steps)
        if not idle.any():
            return None
        act = table.act.copy()
        act[idle, NOBODY] = one_hot(
            choice_values(evaluation)[1][idle, NOBODY].argmax(axis=1), act.shape[2]
        )
        return _fewer_asks(PolicyTable(table.ask, act), idle, 0.0)

    def _thriftiest(self, evaluation: Evaluation) -> PolicyTable | None:
        """Return the optimum under a trace of a cost per ask, if idle asks are left.

        Dropping them all at once can close a loop, which this never does.
        """
        core = self.core
        if not core.criterion.open_ended or self._without_idle_asks(evaluation) is None:
            return None
        costs = (np.arange(len(core.queries)) != NOBODY)[None, :] * (
            evaluation.gap_scale.resolution / 20 / evaluation.steps
        )
        plan = optimise(
            as_if_fresh(core).mdp, core.reward + Stream(by_query=-costs), Deadline(1.0), 0.0
        ).course.strategy
        return PolicyTable(
            one_hot(plan.query, len(core.queries)), one_hot(plan.action, core.shape[2])
        )

    def _excess(self, evaluation: Evaluation) -> float:
        """Return the worst excess. Asks are kept a hair inside their limits, so rounding is too."""

        def excess(constraint: Constraint) -> float:
            hair = 1e-14 * (constraint.limit > 0) if _limits_asks(constraint) else -REPAIR_TOLERANCE
            return evaluation.excess(constraint) + hair

        return max(map(excess, self.core.constraints), default=0.0)

    def _repaired(self, table: PolicyTable, visits: FloatArray | None) -> Evaluation | None:
        core = self.core
        if core.deterministic:
            return self._made_deterministic(table.likeliest())
        evaluation = Evaluation(core, table, visits)
        if (excess := self._excess(evaluation)) <= 0:
            return evaluation
        optional = self._optional_asks(table)
        if all(
            _limits_asks(c) for c in core.constraints if evaluation.excess(c) > REPAIR_TOLERANCE
        ):
            busiest = np.arange(len(optional)) == (evaluation.state_asks * optional).argmax()
            for where in (
                optional & (table.ask[:, NOBODY] > 0),
                optional & busiest & (excess < 1e-10),
                optional,
            ):
                with suppress(NoValueError):
                    if where.any() and (fewer := self._with_fewer_asks(evaluation, where)):
                        return fewer
        if excess <= REPAIR_TOLERANCE:
            return evaluation
        from toc_opt.solvers.local.ascent import Ascent
        from toc_opt.solvers.local.restoring import restored

        if excess < 1e-3 and self._excess(near := restored(evaluation)) <= REPAIR_TOLERANCE:
            return near
        moved = Ascent(core, Deadline(1.0)).climb(table, min(1.0, 1e3 * excess), np.inf)
        evaluation = restored(Evaluation(core, moved or table))
        return evaluation if self._excess(evaluation) <= REPAIR_TOLERANCE else None

    def _with_fewer_asks(self, over: Evaluation, where: BoolArray) -> Evaluation | None:
        """Scale down the asks in some states until the constraints just hold (regula falsi)."""

        def scaled(factor: float) -> Evaluation:
            return Evaluation(self.core, _fewer_asks(over.table, where, factor), like=over)

        high, above = 1.0, self._excess(over)
        if above < 1e-10:  # rounding: aim a little further than it takes, and be done at once
            weight = over.state_asks[where].sum() / (over.asks or 1.0)
            near = scaled(max(1 - (4 * above + 1e-13) / max(weight, 1e-300), 0.0))
            if self._excess(near) <= 0:
                return near
        low, best = 0.0, scaled(0.0)
        if (below := self._excess(best)) > 0:
            return None
        for _ in range(40):
            if self._excess(best) > -1e-11 or high - low < 1e-12:
                break
            middle = low + (high - low) * below / (below - above) * (1 - 1e-12)
            if (excess := self._excess(trial := scaled(middle))) <= 0:
                low, below, best, above = middle, excess, trial, above / 2
            else:
                high, above, below = middle, excess, below / 2
        return best

    def _made_deterministic(self, table: PolicyTable) -> Evaluation | None:
        """Give up the least useful asks until all is well."""
        evaluation = Evaluation(self.core, table)
        if self._excess(evaluation) <= REPAIR_TOLERANCE:
            return evaluation
        table, best = completed(evaluation), None
        optional = np.flatnonzero(self._optional_asks(table))
        optional = optional[np.argsort((ask_gain(evaluation) * table.ask).sum(axis=1)[optional])]
        few, many = 0, len(optional) + 1
        while many - few > 1:
            dropped = (few + many) // 2
            fewer = _fewer_asks(table, np.isin(np.arange(len(table.ask)), optional[:dropped]), 0.0)
            few, before = dropped, few
            with suppress(NoValueError):
                if self._excess(evaluation := Evaluation(self.core, fewer)) <= REPAIR_TOLERANCE:
                    few, many, best = before, dropped, evaluation
        return best
