"""Simulating a policy: estimates with intervals, beside its exact figures."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.policies.episodes import MOST_LOG_ROWS, Episodes, refuse_log_of, run_episodes
from toc_opt.policies.judging import Assessment, terms_for
from toc_opt.problems.constraints import asks
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray
from toc_opt.support.sampling import NEGLIGIBLE_WEIGHT, Interval, mean_interval, steps_to_run
from toc_opt.tables.table import Labels, Table, fold

_TRIAL_EPISODES = 200
_LONG_RUN_STEPS = 1000
_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Estimates from simulated episodes, beside the exact figures.

    Attributes
    ----------
    ask_share, undiscounted_share : Interval
        The budget caps the first. The second counts every simulated step alike.
    exact_shares : dict
        Each human's part of `exact_share`.
    returns, asks, lengths : ndarray of shape (episodes,)
        Each episode's value under the criterion, and its plain counts of asks and steps.
    overruns : dict
        For each constraint, the share of episodes that break it on their own.
    cut_short : int
        The episodes still running after `steps` steps.
    unfinished : bool
        Whether most episodes were cut short of an end that still counts. The intervals allow for
        the cut, but the run then says next to nothing about whole episodes.
    exact : Assessment
        What `toc_opt.evaluate` gives, with the policy's `breaches`.
    """

    value: Interval
    ask_share: Interval
    undiscounted_share: Interval
    exact_value: float
    exact_share: float
    exact_shares: dict[str, float]
    returns: FloatArray
    asks: FloatArray
    lengths: FloatArray
    budget: float
    overruns: dict[str, float]
    steps: int
    cut_short: int
    unfinished: bool
    exact: Assessment
    log: Table | None

    @property
    def over_budget(self) -> float:
        """The share of episodes whose own undiscounted share is above the budget."""
        return self.overruns.get("budget", 0.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data for JSON."""
        spread = np.percentile(self.asks, _PERCENTILES, method="inverted_cdf")
        return {
            "value": asdict(self.value),
            "ask_share": asdict(self.ask_share),
            "undiscounted_share": asdict(self.undiscounted_share),
            "exact_value": self.exact_value,
            "exact_share": self.exact_share,
            "exact_shares": self.exact_shares,
            "budget": self.budget,
            "over_budget": self.over_budget,
            "overruns": self.overruns,
            "steps": self.steps,
            "cut_short": self.cut_short,
            "unfinished": self.unfinished,
            "episodes": len(self.asks),
            "mean_asks": float(self.asks.mean()),
            "ask_percentiles": {
                str(level): int(asks) for level, asks in zip(_PERCENTILES, spread, strict=True)
            },
        } | self.exact.verdict()


def planned_steps(problem: Problem, episodes: int, steps: int | None) -> int:
    """Return the steps after which episodes are cut."""
    usual = _LONG_RUN_STEPS if problem.rules.average and steps is None else steps
    return steps_to_run(problem.discount, episodes, usual)


def check_log_size(
    problem: Problem,
    exact: Assessment | None,
    episodes: int,
    steps: int | None,
    clock: Deadline | None = None,
) -> None:
    """Refuse an oversized log before it is simulated.

    Where episodes can end, their length depends on the policy, and a few short trials tell it.
    """
    steps = planned_steps(problem, episodes, steps)
    if problem.rules.horizon:
        steps = min(steps, problem.rules.horizon)
    if not problem.terminal:
        refuse_log_of(episodes * steps)
    cut = MOST_LOG_ROWS // episodes
    while exact is not None and cut < steps:
        cut = min(4 * cut, steps)
        trial = run_episodes(exact, exact.budget, count=_TRIAL_EPISODES, steps=cut, clock=clock)
        standard_error = trial.lengths.std() / np.sqrt(_TRIAL_EPISODES)
        least_mean_length = trial.lengths.mean() - 2 * standard_error
        refuse_log_of(episodes * least_mean_length)
        if not trial.cut_short:
            return


def simulate(
    problem: Problem,
    policy: Policy | Any,
    episodes: int = 5000,
    *,
    steps: int | None = None,
    budget: float | None = None,
    seed: int = 0,
    log: bool = False,
    clock: Deadline | None = None,
) -> Simulation:
    """Run seeded episodes of a policy, under the options that `toc_opt.evaluate` applies.

    Parameters
    ----------
    problem : Problem
    policy : Policy, Solution or path
    episodes, seed : int
    steps : int, optional
        Where to cut episodes: by default once the discount has left a millionth of the weight, and
        under the average after 1,000. The intervals allow for what is cut.
    budget : float, optional
        To judge episodes by; by default the problem's, or else the one that was solved for.
    log : bool
        Keep every step.
    clock : Deadline, optional
        Episodes are cut sooner at its deadline, or on Ctrl-C.
    """
    terms = terms_for(problem, policy, budget)
    exact = Assessment(terms)
    terms.warn_of_another_problem()
    if log:
        check_log_size(terms.problem, exact, episodes, steps, clock)
    return simulation_of(exact, episodes, steps=steps, seed=seed, log=log, clock=clock)


def simulation_of(
    exact: Assessment,
    episodes: int,
    *,
    steps: int | None,
    seed: int,
    log: bool,
    clock: Deadline | None,
) -> Simulation:
    """Return `simulate` of a policy that has been evaluated."""
    problem = exact.terms.problem
    budget = exact.budget
    steps = planned_steps(problem, episodes, steps)
    run = run_episodes(exact, budget, count=episodes, steps=steps, seed=seed, log=log, clock=clock)
    reward_bias = _bias_of_cut(exact, run, exact.core.reward)
    ask_bias = _bias_of_cut(exact, run, asks(problem.queries))
    return Simulation(
        value=mean_interval(problem.sign * run.reward, bias=reward_bias),
        ask_share=mean_interval(run.weighted_asks, run.weighted_steps, ask_bias / exact.steps),
        undiscounted_share=mean_interval(run.asks, run.lengths),
        exact_value=exact.value,
        exact_share=exact.ask_share,
        exact_shares=exact.shares,
        returns=problem.sign * run.reward,
        asks=run.asks,
        lengths=run.lengths,
        budget=budget,
        overruns=run.overruns,
        steps=run.steps,
        cut_short=run.cut_short,
        unfinished=_is_unfinished(problem, run),
        exact=exact,
        log=None if run.log is None else _by_factor(problem, run.log),
    )


def _is_unfinished(problem: Problem, run: Episodes) -> bool:
    """Return whether most episodes were cut before their end, and before the discount had faded."""
    can_end = bool(problem.terminal or problem.rules.horizon)
    most_were_cut = 2 * run.cut_short > np.count_nonzero(run.lengths)
    has_faded = problem.discount**run.steps <= NEGLIGIBLE_WEIGHT
    return bool(can_end and most_were_cut and not has_faded)


def _by_factor(problem: Problem, log: Table) -> Table:
    """Return the log with columns for each factor. `next_state` then names only terminal states."""
    if not problem.factors or any(fold(name) == "episode" for name in problem.factors.names):
        return log
    labels: dict[str, Labels] = {}
    for column, cells in log.labels.items():
        if column not in ("state", "next_state"):
            labels[column] = cells
            continue
        state = cells.positions(problem.states)  # -1 at a terminal state, whose factors are blank
        prefix = column.removesuffix("state")
        for name, part in problem.state_columns.items():
            labels[prefix + name] = Labels(np.append(part.codes + 1, 0)[state], ("", *part.names))
        if prefix and problem.terminal:
            labels[column] = Labels(cells.positions(problem.terminal) + 1, ("", *problem.terminal))
    return Table(log.name, labels, log.numbers)


def _bias_of_cut(exact: Evaluation, run: Episodes, stream: Stream) -> float:
    """Return a bound on how far cutting the episodes moves the mean total of a stream."""
    criterion = exact.core.criterion
    earned = exact.earned(stream)
    if criterion.average:  # a mean over n steps is off by at most the span of the bias, over n
        return float(np.ptp(exact.chain.values(earned)) / run.steps)
    if not run.cut_short:
        return 0.0
    steps = criterion.most_steps
    if criterion.open_ended:
        steps = exact.chain.values(np.ones(len(earned))).max()
    left = criterion.discount**run.steps * run.cut_short / len(run.reward)
    largest = np.abs(earned).max() if stream.by_action is not None else 1.0
    return float(left * steps * largest)
