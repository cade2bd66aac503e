"""The lists that are worth an exact evaluation, given a policy whose slopes show the way."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.solvers.plain_rules.choices import Partition, PlainRules
from toc_opt.solvers.plain_rules.conditions import Condition, Feature
from toc_opt.solvers.plain_rules.fitting import ConditionFitter
from toc_opt.solvers.plain_rules.gains import gains_among, gains_near
from toc_opt.solvers.plain_rules.splits import Bins
from toc_opt.support.arrays import FloatArray

_EVEN_WEIGHT = 0.1  # beside the visits, so that a list can also cut where the guide never goes

Proposal = tuple[Partition, list[PolicyTable]]
"""Conditions, with tables by rule from which to tune their choices."""


class Guide:
    """A policy and its prices, to whose slopes conditions are fitted.

    Parameters
    ----------
    rules : PlainRules, optional
        The list that the policy follows, if it does.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        prices: FloatArray,
        features: Sequence[Feature],
        deadline: Deadline,
        rules: PlainRules | None = None,
    ) -> None:
        self.evaluation = evaluation
        self.prices = prices
        self.features = features
        self.deadline = deadline
        self.rules = rules

    @cached_property
    def _bins(self) -> list[Bins]:
        visits = self.evaluation.state_visits
        weights = visits + _EVEN_WEIGHT * visits.mean()
        return [Bins(feature, weights) for feature in self.features]

    def proposals(self, most: int, origins: Sequence[list[Condition]]) -> Iterator[Proposal]:
        """Yield lists of at most so many rules, grown from each of some origins."""
        if self.rules is not None and len(self.rules.partition) > 1:
            yield from self._with_same_choices(self.rules, most)
        for gains in gains_near(self.evaluation, self.prices, imitate=self.rules is None):
            fitter = ConditionFitter(self._bins, gains, self.deadline)
            for start in origins:
                if self.deadline.passed:
                    return
                partition = Partition(self.evaluation.core, fitter.fitted(most, start))
                best = gains.best(partition.members @ gains.amounts.mean(axis=1))
                greedy = partition.table(best.ask, best.act)
                yield partition, [partition.average(self.evaluation), greedy]
            if most == 1:
                return

    def _with_same_choices(self, rules: PlainRules, most: int) -> Iterator[Proposal]:
        """Yield lists that share out the states differently among the same choices."""
        for gains in gains_among(rules, self.prices):
            fitter = ConditionFitter(self._bins, gains, self.deadline)
            conditions = fitter.fitted(most, rules.partition.conditions)
            partition = Partition(self.evaluation.core, conditions)
            best = gains.best(partition.members @ gains.amounts[:, 0])
            source = best.act[:, 0].argmax(axis=1)
            yield partition, [partition.table(rules.table.ask[source], rules.table.act[source])]
