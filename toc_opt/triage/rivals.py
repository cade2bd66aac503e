"""The usual ways of deciding, with which a rule is compared. They all obey whom they ask."""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.triage.intervals import Amounts
from toc_opt.triage.tally import Tally
from toc_opt.triage.terms import Terms
from toc_opt.triage.trial import Run, Trial, marginal_asks

BY_CONFIDENCE = "threshold on confidence"
BY_EXPECTED_COST = "threshold on expected cost"
CALIBRATED = "calibrated threshold"
THRESHOLDS = (BY_CONFIDENCE, BY_EXPECTED_COST, CALIBRATED)

_PLACES_TO_STOP = 10
"""A threshold may use any number of tenths of its asks. A finer choice would be fitting noise."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Model:
    """What trusting some chances does: its `run` without asks, and what that `costs` each case.

    Its `queues` order the cases by confidence, and by expected cost if that differs.
    """

    run: Run
    costs: FloatArray
    queues: list[IntArray]


class Rivals:
    """The thresholds, the model alone and each human alone, on the cases of a trial.

    A threshold asks the best human who has room about the cases of most doubt times stake. It
    stops at the number of asks that is best in hindsight, so it never costs more than none.
    """

    def __init__(self, trial: Trial, terms: Terms, calibrated: FloatArray) -> None:
        self._trial = trial
        self._terms = terms
        self._raw = self._model(trial.cases.scores)
        self._calibrated = self._model(calibrated)
        humans = trial.job.humans
        self.alone = {"model alone": self._raw.run}
        human_costs = []
        for human, name in enumerate(humans):
            title = f"reviewer {name} alone" if len(humans) > 1 else "reviewer alone"
            self.alone[title] = self._obeying(np.full(len(trial.cases), human), self._raw.run.alone)
            human_costs.append(self._mean_cost(self.alone[title]))
        self._human_rank = np.argsort(np.argsort(human_costs))

    def thresholds(self, terms: Terms) -> dict[str, Run]:
        """Return the run of each threshold, within the budgets of some terms."""
        raw = [self._threshold(self._raw, queue, terms) for queue in self._raw.queues]
        calibrated = [
            self._threshold(self._calibrated, queue, terms) for queue in self._calibrated.queues
        ]
        return {
            BY_CONFIDENCE: raw[0],
            BY_EXPECTED_COST: raw[-1],
            CALIBRATED: min(calibrated, key=self._mean_cost),
        }

    def _model(self, chances: FloatArray) -> _Model:
        job = self._trial.job
        # What the best action would cost anyway is no reason to ask.
        regret = (job.cost - job.cost.min(axis=1, keepdims=True)).T @ chances.T
        doubts = [1 - chances.max(axis=1)]
        if not job.each_error_costs_one:
            doubts.append(regret.min(axis=0))
        stake = self._trial.cases.stake
        run = self._obeying(np.full(len(chances), -1), regret.argmin(axis=0))
        return _Model(
            run=run,
            costs=self._costs(run).value,
            queues=[np.argsort(-doubt * stake, kind="stable") for doubt in doubts],
        )

    def _threshold(self, model: _Model, queue: IntArray, terms: Terms) -> Run:
        place = np.empty(len(queue))
        place[queue] = np.arange(len(queue))
        priority = -(place[:, None] + self._human_rank / len(self._human_rank))
        asked = self._trial.admitted(priority, terms)
        run = self._obeying(asked, model.run.alone)
        asking = queue[asked[queue] >= 0]
        saved = (model.costs - self._costs(run).value) * self._trial.cases.weight
        saved_so_far = np.append(0.0, np.cumsum(saved[asking]))
        stops = np.linspace(len(asking), 0, _PLACES_TO_STOP + 1).round().astype(int)
        stop = stops[saved_so_far[stops].argmax()]
        if stop == len(asking):
            return replace(run, marginal=marginal_asks(priority, asked))
        asked[asking[stop:]] = -1
        return self._obeying(asked, model.run.alone)

    def _obeying(self, asked: IntArray, alone: IntArray) -> Run:
        """Return the run that obeys where it asks, and whose asks no budget holds back."""
        job = self._trial.job
        plan = np.repeat(alone[:, None].astype(np.int16), len(job.words), axis=1)
        plan[asked >= 0] = job.obeying_action
        return Run(asked, plan, alone, marginal=np.zeros(len(asked), dtype=bool))

    def _costs(self, run: Run) -> Amounts:
        return Tally(self._trial, run, self._terms).costs()

    def _mean_cost(self, run: Run) -> float:
        return self._costs(run).mean()
