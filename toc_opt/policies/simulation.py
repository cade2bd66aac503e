"""Simulating a policy: many episodes side by side."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError
from toc_opt.policies.constraints import budget_of
from toc_opt.policies.evaluation import aligned, evaluate
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import staged
from toc_opt.problems.world import World
from toc_opt.sampling import Interval, Sampler, mean_interval, steps_to_run
from toc_opt.tables.table import Labels, Table
from toc_opt.watch import Watch

MOST_LOG_ROWS = 50_000_000
_TRIAL_EPISODES = 200


@dataclass(frozen=True, eq=False)
class Simulation:
    """Estimates from simulated episodes, beside the exact figures.

    Attributes
    ----------
    ask_share, undiscounted_share : Interval
        The budget caps the first. The second counts every simulated step alike.
    returns, asks, lengths : ndarray of shape (episodes,)
        Each episode's discounted value, and its plain counts of asks and steps.
    over_budget : float
        The share of episodes whose own undiscounted share is above the budget.
    cut_short : int
        The episodes still running after `steps` steps.
    """

    value: Interval
    ask_share: Interval
    undiscounted_share: Interval
    exact_value: float
    exact_share: float
    returns: FloatArray
    asks: FloatArray
    lengths: FloatArray
    budget: float
    over_budget: float
    steps: int
    cut_short: int
    log: Table | None

    def to_dict(self) -> dict[str, Any]:
        levels = (0, 5, 25, 50, 75, 95, 100)
        spread = np.percentile(self.asks, levels, method="inverted_cdf")
        data: dict[str, Any] = {
            name: asdict(getattr(self, name))
            for name in ("value", "ask_share", "undiscounted_share")
        }
        data |= {
            name: getattr(self, name)
            for name in (
                "exact_value",
                "exact_share",
                "budget",
                "over_budget",
                "steps",
                "cut_short",
            )
        }
        percentiles = dict(zip(map(str, levels), map(int, spread), strict=True))
        return data | {
            "episodes": len(self.asks),
            "mean_asks": float(self.asks.mean()),
            "ask_percentiles": percentiles,
        }


def _refuse_log_of(rows: float) -> None:
    if rows > MOST_LOG_ROWS:
        raise InputError(
            f"the log would have over {MOST_LOG_ROWS:,} rows; use fewer episodes or steps"
        )


def check_log_size(
    problem: Problem,
    policy: Policy | None,
    episodes: int,
    steps: int | None,
    clock: Watch | None = None,
) -> None:
    """Refuse an oversized log before it is simulated.

    Where episodes can end, their length depends on the policy, and a few short trials tell it.
    """
    steps = min(steps_to_run(problem.discount, episodes, steps), problem.rules.horizon or 2**62)
    if not problem.terminal:
        _refuse_log_of(episodes * steps)
    cut = MOST_LOG_ROWS // episodes
    while policy is not None and cut < steps:
        cut = min(4 * cut, steps)
        trial = simulate(problem, policy, _TRIAL_EPISODES, steps=cut, clock=clock)
        doubt = 2 * trial.lengths.std() / _TRIAL_EPISODES**0.5
        _refuse_log_of(episodes * (trial.lengths.mean() - doubt))
        if not trial.cut_short:
            return


def simulate(
    problem: Problem,
    policy: Policy,
    episodes: int = 5000,
    *,
    steps: int | None = None,
    budget: float | None = None,
    seed: int = 0,
    log: bool = False,
    clock: Watch | None = None,
) -> Simulation:
    """Run seeded episodes of a policy.

    Episodes are cut after `steps` steps, by default once the discount has left a millionth of
    the weight; the value's interval allows for what is cut. With `log`, every step is kept.
    They are cut sooner at the deadline or Ctrl-C of `clock`.
    """
    if log:
        check_log_size(problem, policy, episodes, steps, clock)
    exact, policy = evaluate(problem, policy), aligned(problem, policy)
    timed, budget = staged(problem), budget_of(problem, budget)
    steps, random, world = (
        steps_to_run(problem.discount, episodes, steps),
        np.random.default_rng(seed),
        World(timed),
    )
    rules = np.concatenate([policy.alone[:, None], policy.advised], axis=1).reshape(
        -1, len(timed.actions)
    )
    chooser, pair = Sampler(rules), world.start(episodes, random)
    episode, kept, rows = np.arange(episodes), [], 0
    reward, asks, weighted_asks, lengths, weighted_lengths = np.zeros((5, episodes))
    for step in range(steps):
        episode, pair = episode[pair < timed.pairs], pair[pair < timed.pairs]
        if not len(pair):
            break
        if step and clock and clock.over:
            steps = step
            break
        state, weight = timed.pair_state[pair], problem.discount**step
        asked = random.random(len(pair)) < policy.ask[state]
        heard = (world.advice(pair, random) + 1) * asked
        rule = state * (len(timed.advice) + 1) + heard
        action = chooser.draw(rule, random)
        earned, pair = timed.reward[pair, action], world.move(pair, action, random)
        reward[episode] += weight * (earned - asked * timed.ask_cost[state])
        asks[episode] += asked
        weighted_asks[episode] += weight * asked
        lengths[episode] += 1
        weighted_lengths[episode] += weight
        if log:
            _refuse_log_of(rows := rows + len(pair))
            kept.append(
                (
                    episode,
                    np.full(len(pair), step),
                    state,
                    heard,
                    action,
                    pair,
                    earned,
                    rules[rule, action],
                )
            )
    if not lengths.any():
        raise InputError("every simulated episode started in a terminal state; use more episodes")
    running = int(np.count_nonzero(pair < timed.pairs))
    # What is cut off is at most the expected steps still to come, times the largest reward.
    to_come = (
        problem.discount**steps
        * running
        / episodes
        * (
            1 / (1 - problem.discount)
            if problem.discount < 1
            else exact.process.solver.values(np.ones(len(exact.process.start))).max()
        )
    )
    largest = np.abs(timed.reward).max() + timed.ask_cost.max()
    return Simulation(
        mean_interval(problem.sign * reward, bias=to_come * largest),
        mean_interval(weighted_asks, weighted_lengths, to_come / exact.steps),
        mean_interval(asks, lengths),
        exact.value,
        exact.ask_share,
        problem.sign * reward,
        asks,
        lengths,
        budget,
        float(np.mean(asks > budget * lengths + 1e-9)),
        steps,
        running,
        _log(problem, kept) if log else None,
    )


def _log(problem: Problem, kept: list[tuple[Any, ...]]) -> Table:
    columns = [np.concatenate(column) for column in zip(*kept, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    episode, step, state, heard, action, reached, reward, probability = (
        column[order] for column in columns
    )
    timed, count = staged(problem), len(problem.states)
    arrived = np.append(timed.pair_state % count, count + np.arange(len(timed.terminal)))[reached]
    labels = {
        "episode": Labels(episode, tuple(map(str, range(episode.max() + 1)))),
        "step": Labels(step, tuple(map(str, range(step.max() + 1)))),
        "state": Labels(state % count, problem.states),
        "advice": Labels(heard, ("", *problem.advice)),
        "action": Labels(action, problem.actions),
        "next_state": Labels(arrived, problem.states + timed.terminal),
    }
    return Table("log", labels, {"reward": reward, "probability": probability})
