"""The rule: fitted models, and the prices at which the problem of the past cases was solved."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from toc_opt.errors import listing
from toc_opt.policies.quotas import admitted, net_gains
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.support.files import PathLike
from toc_opt.tables.table import Labels, Table
from toc_opt.triage.cases import Cases, Job, read_new
from toc_opt.triage.models import Models
from toc_opt.triage.stream import Stream
from toc_opt.triage.terms import Terms
from toc_opt.triage.unreviewed import Region, traits_of

if TYPE_CHECKING:
    from toc_opt.problems.problem import Problem
    from toc_opt.triage.held_out import HeldOut

_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule:
    """Whom to ask about a case, and how to act. Make one with `fit` or `load`.

    Attributes
    ----------
    prices : mapping
        The shadow price of each constraint, in cost per ask or per unit of a limit.
    unreviewed : tuple of Region
        The kinds of past case that a human never reviewed.
    held_out : HeldOut, optional
        What the rule and its rivals cost on held-out cases. A loaded rule has none.
    """

    models: Models
    terms: Terms
    prices: Mapping[str, float] = field(default_factory=dict)
    unreviewed: tuple[Region, ...] = ()
    held_out: "HeldOut | None" = None

    def __repr__(self) -> str:
        job = self.job
        return (
            f"<Rule: asks {listing(job.humans)} within a budget of {self.terms.budget:g}, "
            f"then chooses from {listing(job.actions, 4)}>"
        )

    @property
    def job(self) -> Job:
        return self.models.job

    @property
    def estimator(self) -> Any:
        """The fitted copy of the user's estimator, if one was given."""
        return self.models.estimator

    def decide(self, cases: Any, *, columns: Mapping[str, str] | None = None) -> Any:
        """Return a data frame with `ask` and `action` for each case, missing where there is none.

        An asked case has no action until its advice is in: then decide the same batch again. Who
        is asked never depends on advice or truth, and the batch never goes over a budget.

        Parameters
        ----------
        cases : data frame or path
        columns : mapping, optional
            Headings that differ from those of the past cases.
        """
        import pandas as pd

        frame = self.decisions(cases, columns=columns).to_frame()
        frame = frame.mask(frame == "")
        if isinstance(cases, pd.DataFrame):
            frame.index = cases.index
            if (first := frame.columns[0]) != "ask" and first in cases:
                frame[first] = cases[first].array
        return frame

    def problem(self, cases: Any, *, columns: Mapping[str, str] | None = None) -> "Problem":
        """Return a batch as a fresh problem of one step, under the rule's budgets and options.

        Each case is a state, named by its id or else its row, and the truth is hidden. The value
        is the mean cost of a case, if the fitted models are right.
        """
        from toc_opt.triage.batch import problem_of

        return problem_of(self.models, self.terms, self.read(cases, columns)[0])

    def stream(self) -> Stream:
        """Return a runner that takes one case at a time."""
        return Stream(self)

    def save(self, path: PathLike) -> None:
        """Write the rule as JSON. It holds no cases, and not the user's estimator."""
        from toc_opt.triage.rule_file import save

        save(self, path)

    def read(self, cases: Any, columns: Mapping[str, str] | None) -> tuple[Cases, str | None]:
        return read_new(cases, self.job, columns, bool(self.terms.groups))

    def decisions(self, source: Any, *, columns: Mapping[str, str] | None = None) -> Table:
        """Return what `decide` does as a table, with blank cells for missing ones."""
        cases, id_heading = self.read(source, columns)
        belief = self.beliefs(cases)
        merits = self.merits(cases, self.gains(cases, belief))
        asked = admitted(merits, self.terms.quotas(self.job, cases))
        advice = np.where(asked < 0, -1, cases.advice[np.arange(len(cases)), asked])
        labels = {} if id_heading is None else {id_heading: cases.texts["id"]}
        labels["ask"] = Labels(asked + 1, ("", *self.job.humans))
        action = self.actions(cases, belief, asked, advice)
        labels["action"] = Labels(action + 1, ("", *self.job.actions))
        if self.unreviewed:
            unlike = self.unfamiliar(cases)[np.arange(len(cases)), asked] & (asked >= 0)
            labels["unfamiliar"] = Labels(unlike.astype(np.int32), ("", "yes"))
        return Table("decisions", labels, {})

    @cached_property
    def _priced_cost(self) -> FloatArray:
        """Each action's cost with the limits priced in, of shape (signals, actions, labels)."""
        job = self.job
        signals = 1 + len(job.humans) * len(job.heard(self.terms.obey))
        cost = np.repeat(job.cost[:, None], signals, axis=1)
        for name, limit in self.terms.limits.items():
            most, least = (self.prices.get(f"{x}[{name}]", 0.0) for x in ("at_most", "at_least"))
            # A little more than the price, so that cases which tie at it keep the limit.
            cost += (1 + 1e-4) * (most - least) * limit.cost
        return np.ascontiguousarray(cost.transpose(1, 2, 0))

    def parts(self, count: int) -> Iterator[slice]:
        """Return slices of so many cases, each small enough to work on at once."""
        job = self.job
        size = max(_CELLS_AT_ONCE // (len(job.words) * max(job.cost.shape)), 64)
        return (slice(first, first + size) for first in range(0, count, size))

    def beliefs(self, cases: Cases) -> FloatArray:
        belief = np.empty(cases.scores.shape, order="F")
        size = _CELLS_AT_ONCE // len(self.job.labels)
        for first in range(0, len(cases), size):
            belief[first : first + size] = self.models.belief(cases[first : first + size])
        return belief

    def _advised(self, human: int, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return each action's cost times the advice's chance, by (advice, action, case)."""
        joint = self.models.heard(human, cases, belief, self.terms.obey)
        joint *= belief.T
        return np.asarray(self._priced_cost[1 + human * len(joint) :][: len(joint)] @ joint)

    def gains(self, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return the cost that asking each human is expected to save, of shape (cases, humans)."""
        alone = (self._priced_cost[0] @ belief.T).min(axis=0)
        gain = alone[:, None] - self.terms.ask_costs(self.job)
        for part in self.parts(len(cases)):
            for human in range(len(self.job.humans)):
                costs = self._advised(human, cases[part], belief[part])
                gain[part, human] -= (
                    np.trace(costs) if self.terms.obey else costs.min(axis=1).sum(axis=0)
                )
        # Rounding must neither spend an ask nor break a tie.
        unit = 1e-11 * (np.abs(self._priced_cost).max() or 1.0)
        return np.asarray((gain / unit).round() * unit)

    def merits(self, cases: Cases, gain: FloatArray) -> FloatArray:
        """Return what orders the asks of a batch: their gains, less the prices."""
        # With one human the quotas nest, so the order of gains is right at any batch's prices.
        prices = self.prices if len(self.job.humans) > 1 else {}
        return net_gains(gain, self.terms.quotas(self.job, cases), prices)

    def actions(
        self, cases: Cases, belief: FloatArray, asked: IntArray, advice: IntArray
    ) -> IntArray:
        """Return each case's action, or -1 where someone is asked and the advice is not in."""
        action = np.where(asked < 0, (belief @ self._priced_cost[0].T).argmin(axis=1), -1)
        for human in range(len(self.job.humans)):
            answered = np.flatnonzero((asked == human) & (advice >= 0))
            for rows in (answered[part] for part in self.parts(len(answered))):
                if self.terms.obey:
                    action[rows] = self.job.obeyed[advice[rows]]
                else:
                    costs = self._advised(human, cases[rows], belief[rows])
                    action[rows] = costs[advice[rows], :, np.arange(len(rows))].argmin(axis=1)
        return action

    def unfamiliar(self, cases: Cases) -> BoolArray:
        """Return which cases are unlike any that each human reviewed, of shape (cases, humans)."""
        unlike = np.zeros(cases.advice.shape, dtype=bool)
        traits = traits_of(self.models, cases) if self.unreviewed else {}
        for region in self.unreviewed:
            unlike[:, self.job.humans.index(region.human)] |= region.holds(traits)
        return unlike
