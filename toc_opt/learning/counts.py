"""A log boiled down to counts, which an estimated problem keeps so that it can be resampled."""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.problems.estimates import AS_ADVISED
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.factors import NO_FACTORS, Factors
from toc_opt.tables.table import Labels, Table

BLOCKS = 100
"""The most groups of episodes that a log is cut into, for resampling."""

_AMOUNTS = ("count", "weight", "reward", "starts")


@dataclass(frozen=True, eq=False)
class Counts:
    """Rows of a log that agree in block and labels, merged. Advice is -1 where none was heard.

    A *block* is a group of whole episodes, and the unit of resampling. `weight` counts rows by
    the inverse of their logged probability, `reward` is their weighted total, and `starts`
    counts those that began an episode. `next_state` runs over states and then terminal states.
    `obeyed` marks the counts for the problem in which asking hands over control.
    """

    states: tuple[str, ...]
    terminal: tuple[str, ...]
    advice_labels: tuple[str, ...]
    actions: tuple[str, ...]
    block: IntArray
    state: IntArray
    advice: IntArray
    action: IntArray
    next_state: IntArray
    next_advice: IntArray
    count: FloatArray
    weight: FloatArray
    reward: FloatArray
    starts: FloatArray
    obeyed: bool = False
    factors: Factors = NO_FACTORS

    def weighted(self, times: FloatArray) -> "Counts":
        """Return the counts with each block taken so many `times`."""
        each = times[self.block]
        return replace(
            self,
            count=each * self.count,
            weight=each * self.weight,
            reward=each * self.reward,
            starts=each * self.starts,
        )

    def to_table(self) -> Table:
        """Return the table `counts` of a problem file."""
        advice = ("", *self.advice_labels)
        action = Labels(self.action, self.actions)
        if self.obeyed:
            codes = np.where(self.advice < 0, self.action, len(self.actions))
            action = Labels(codes, (*self.actions, AS_ADVISED))
        labels = {
            "block": Labels(self.block, tuple(map(str, range(self.block.max() + 1)))),
            "state": Labels(self.state, self.states),
            "advice": Labels(self.advice + 1, advice),
            "action": action,
            "next_state": Labels(self.next_state, self.states + self.terminal),
            "next_advice": Labels(self.next_advice + 1, advice),
        }
        return Table("counts", labels, {name: getattr(self, name) for name in _AMOUNTS})

    @classmethod
    def of(cls, problem: Problem) -> "Counts":
        """Return the counts that an estimated `problem` keeps."""
        table = problem.counts
        assert table is not None
        advice = ("", *problem.advice)
        for name in ("count", "weight", "starts"):
            table.refuse(table.numbers[name] < 0, "is negative", name)
        action = table.positions("action", (*problem.actions, AS_ADVISED))
        obeyed = action == len(problem.actions)
        return cls(
            states=problem.states,
            terminal=problem.terminal,
            advice_labels=problem.advice,
            actions=problem.actions,
            block=table.positions("block", tuple(map(str, range(BLOCKS)))),
            state=table.positions("state", problem.states),
            advice=table.positions("advice", advice) - 1,
            action=np.where(obeyed, table.labels["advice"].positions(problem.actions), action),
            next_state=table.positions("next_state", problem.states + problem.terminal),
            next_advice=table.positions("next_advice", advice) - 1,
            obeyed=bool(obeyed.any()),
            factors=problem.factors,
            **{name: table.numbers[name] for name in _AMOUNTS},
        )
