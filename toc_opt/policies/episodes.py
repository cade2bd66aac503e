"""Running many episodes of a policy side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import STEPS, Constraint, Stream
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.constraints import asks
from toc_opt.problems.problem import budgeted
from toc_opt.sampling import Sampler
from toc_opt.tables.table import Labels, Table

MOST_LOG_ROWS = 50_000_000


def refuse_log_of(rows: float) -> None:
    if rows > MOST_LOG_ROWS:
        raise InputError(
            f"the log would have over {MOST_LOG_ROWS:,} rows; use fewer episodes or steps"
        )


@dataclass(frozen=True, eq=False)
class Episodes:
    """What each episode earned and used.

    Attributes
    ----------
    reward, weighted_asks, weighted_steps : ndarray of shape (episodes,)
        Totals under the criterion.
    asks, lengths : ndarray of shape (episodes,)
        Plain counts.
    overruns : dict
        For each constraint, the share of episodes that break it on their own. Shares of steps are
        then plain ones, and totals are discounted as in the constraint.
    cut_short : int
        The episodes still running after `steps` steps.
    """

    reward: FloatArray
    weighted_asks: FloatArray
    weighted_steps: FloatArray
    asks: FloatArray
    lengths: FloatArray
    overruns: dict[str, float]
    steps: int
    cut_short: int
    log: Table | None


def run_episodes(
    exact: Evaluation,
    budget: float,
    *,
    count: int,
    steps: int,
    seed: int = 0,
    log: bool = False,
    clock: Deadline | None = None,
) -> Episodes:
    """Run seeded episodes, for so many steps at most or until the clock runs out."""
    core, table, random = exact.core, exact.table, np.random.default_rng(seed)
    (_, signals, actions), constraints = core.shape, budgeted(core, budget).constraints
    world, asking, acting = World(core), Sampler(table.ask), Sampler(table.act.reshape(-1, actions))
    streams = [core.reward, asks(core.queries), STEPS, *(c.row(None).stream for c in constraints)]
    plain, weighted = np.zeros((2, len(streams), count))
    episode, pair, kept, rows = np.arange(count), world.start(count, random), [], 0
    for step in range(steps):
        episode, pair = episode[pair < core.pairs], pair[pair < core.pairs]
        if not len(pair):
            break
        if step and clock and clock.passed:
            steps = step
            break
        state = core.pair_state[pair]
        signal = world.signal(pair, query := asking.draw(state, random), random)
        action = acting.draw(state * signals + signal, random)
        amounts = np.array([stream.at(pair, state, query, signal, action) for stream in streams])
        running = slice(None) if len(pair) == count else episode
        plain[:, running] += amounts
        weighted[:, running] += core.criterion.discount**step * amounts
        before, pair = pair, world.move(pair, action, random)
        if log:
            refuse_log_of(rows := rows + len(pair))
            kept.append((episode, np.full(len(pair), step), before, signal, action, pair))
    if not plain[2].any():
        raise InputError("every simulated episode started in a terminal state; use more episodes")
    weighted /= steps if core.criterion.average else 1
    return Episodes(
        reward=weighted[0],
        weighted_asks=weighted[1],
        weighted_steps=weighted[2],
        asks=plain[1],
        lengths=plain[2],
        overruns=_overruns(constraints, plain[3:], weighted[3:]),
        steps=steps,
        cut_short=int(np.count_nonzero(pair < core.pairs)),
        log=_log(exact, *map(np.concatenate, zip(*kept, strict=True))) if log else None,
    )


def _overruns(
    constraints: Sequence[Constraint], plain: FloatArray, weighted: FloatArray
) -> dict[str, float]:
    shares = {}
    for constraint, excess, total in zip(constraints, plain, weighted, strict=True):
        allowed = constraint.row(None).limit + 1e-9 * constraint.amount.largest
        shares[constraint.name] = float(np.mean((excess if constraint.per else total) > allowed))
    return shares


def _log(exact: Evaluation, *columns: np.ndarray) -> Table:
    core, order = exact.core, np.argsort(columns[0], kind="stable")
    episode, step, pair, signal, action, reached = (column[order] for column in columns)
    state, query, count = core.pair_state[pair], core.queries.of_signal[signal], len(core.actions)
    ends = len(core.states.names) + np.arange(len(core.terminal))
    arrived = np.append(core.states.codes[core.pair_state], ends)[reached]
    labels = {
        "episode": Labels(episode, tuple(map(str, range(episode.max() + 1)))),
        "step": Labels(step, tuple(map(str, range(step.max() + 1)))),
        "state": core.states[state],
        **core.queries.human_index(query),
        "advice": core.queries.signal_advice[signal],
        "action": Labels(action % count, core.actions),
        "next_state": Labels(arrived, (*core.states.names, *core.terminal)),
    }
    chances = exact.table.act.reshape(*core.shape[:2], -1, count).sum(axis=2)
    reward = Stream(core.reward.by_action).at(pair, state, 0 * query + NOBODY, signal, action)
    return Table(
        "log", labels, {"reward": reward, "probability": chances[state, signal, action % count]}
    )


def typical_overruns(exact: Evaluation, budget: float, clock: Deadline | None = None) -> Episodes:
    """Return a short run that shows how often the averages are exceeded.

    Where episodes never end, it lasts as many steps as the discount makes them worth, or 100.
    """
    core = exact.core
    steps = 100 if core.criterion.average else round(exact.steps)
    if core.ending.nnz:
        steps = max(20 * steps, int(min(core.criterion.longest, 100)))
    return run_episodes(exact, budget, count=500, steps=min(max(steps, 1), 1000), clock=clock)
