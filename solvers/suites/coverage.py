"""How often intervals cover the truth and margins keep the limits, on synthetic logs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import toc_opt
from toc_opt import Problem
from toc_opt.paper.experiments import medical

from suites.measure import table

BUDGET = 0.3
TREATED = {"table": {"action": ["1"], "cost": [1]}, "at_most": 10}
RESAMPLES = 30


def synthetic_log(
    problem: Problem, episodes: int, seed: int, *, overrides: float, ask: float = 1.0
) -> Any:
    """Return episodes of at most 50 steps, with rewards of 0 or 1 and overrides at random."""
    states, _, actions = problem.shape
    obeyed = np.array([[a == h for a in problem.actions] for h in problem.advice])
    advised = np.where(obeyed, 1 - overrides, overrides / (actions - 1))
    policy = toc_opt.Policy(
        problem.states,
        problem.advice,
        problem.actions,
        np.full(states, ask),
        np.full((states, actions), 1 / actions),
        np.broadcast_to(advised, problem.shape),
    )
    frame = toc_opt.simulate(
        problem, policy, episodes, steps=50, seed=seed, log=True
    ).log.to_frame()
    draws = np.random.default_rng([seed, 1]).random(len(frame))
    return frame.assign(reward=(draws < frame["reward"]).astype(int))


def medical_log(rows: int, seed: int) -> Any:
    """Return so many rows of the medical example, with 10% randomised overrides."""
    return synthetic_log(medical(), rows // 50, seed, overrides=0.1)


def _random(seed: int, states: int, *, skill: float, persistent: bool = False) -> Problem:
    """Return a problem with three actions, whose human names the best with chance `skill`.

    Otherwise the advice is random. Where it is `persistent`, the advice is all that is hidden.
    """
    random = np.random.default_rng([seed, 2])
    reward = 0.5 * random.random((states, 3, 3)) + 0.4 * np.eye(3)
    moves = random.dirichlet(np.full(states, 0.5), (states, 3, 3))
    common = {"discount": 0.9, "start": np.full(states, 1 / states), "reward": reward}
    if persistent:
        axes = {"reward": "state advice action"}
        return toc_opt.from_arrays(
            axes=axes | {"transition": "state advice action next_state next_advice"},
            transition=moves[..., None] * (0.6 * np.eye(3) + 0.4 / 3)[:, None, None],
            human=np.full((states, 3), 1 / 3),
            **common,
        )
    axes = {"reward": "state hidden action", "human": "state hidden advice"}
    return toc_opt.from_arrays(
        axes=axes | {"transition": "state hidden action next_state"},
        transition=moves,
        hidden=random.dirichlet(np.full(3, 4.0), states),
        human=np.tile(skill * np.eye(3) + (1 - skill) / 3, (states, 1, 1)),
        **common,
    )


KINDS: dict[str, Callable[[int], Problem]] = {
    "medical": lambda _: medical(),
    "10 random states": partial(_random, states=10, skill=0.7),
    "10 random states, obeyed": lambda seed: toc_opt.with_rules(
        _random(seed, 10, skill=0.7), obey=True
    ),
    "5 random states, useless advice": partial(_random, states=5, skill=0.0),
    "3 random states, persistent advice": partial(_random, states=3, skill=1.0, persistent=True),
}


def _estimated(kind: str, seed: int) -> tuple[Problem, Problem]:
    """Return a true problem, and its estimate from 5,000 rows."""
    truth = KINDS[kind](seed)
    obey = truth.rules.obey
    overrides = 0.1 if kind == "medical" else 0.4
    log = synthetic_log(truth, 100, seed, overrides=overrides * (not obey), ask=1 - obey / 2)
    return truth, toc_opt.estimate(log, truth.discount, obey=obey).problem


def _intervals(kind: str, seed: int) -> list[bool]:
    truth, problem = _estimated(kind, seed)
    backend = "auto" if truth.draw is not None else "local"
    solution, silent = (toc_opt.solve(problem, x, backend, confidence=0.5) for x in (BUDGET, 0))
    doubt = toc_opt.uncertainty(solution, RESAMPLES, seed=seed)
    real = toc_opt.evaluate(truth, solution.policy)
    gain = real.value - toc_opt.evaluate(truth, silent.policy).value
    return [
        real.value in doubt.value,
        real.ask_share in doubt.ask_share,
        gain in doubt.gain,
        toc_opt.solve(truth, BUDGET, backend).value in doubt.value,
        doubt.gain_is_clear,
    ]


def _margins(confidence: float, seed: int) -> list[float]:
    def real(truth: Problem, problem: Problem) -> Any:
        solution = toc_opt.solve(problem, BUDGET, confidence=confidence)
        return toc_opt.evaluate(truth, solution.policy)

    truth, problem = _estimated("medical", seed)
    asking = real(truth, problem)
    treating = real(truth, toc_opt.with_rules(problem, limits={"treated": TREATED}))
    return [
        asking.ask_share <= BUDGET,
        asking.ask_share,
        treating.visits @ treating.acting[:, 1] <= TREATED["at_most"],
        real(*_estimated("10 random states, obeyed", seed)).ask_share <= BUDGET,
    ]


def _row(repeat: Callable[[Any, int], Any], setting: Any, logs: int) -> list[str]:
    means = np.mean([repeat(setting, seed) for seed in range(logs)], axis=0)
    return [str(setting), *(f"{mean:.1%}" for mean in means)]


def run(quick: bool, plots: Path) -> None:
    logs, kinds = (1, ["10 random states, obeyed"]) if quick else (200, list(KINDS))
    table(
        f"Coverage of 95% intervals, over {logs} logs of 5,000 rows each, at budget {BUDGET}",
        ["problem", "value", "ask share", "gain", "true optimum", "a gain is claimed"],
        (_row(_intervals, kind, logs) for kind in kinds),
    )
    table(
        "Limits that hold in truth",
        ["confidence", "budget", "mean share of asks", "treatments", "budget, obeyed"],
        (_row(_margins, confidence, logs) for confidence in (0.95, 0.5)),
    )
