"""How often intervals cover the truth and margins keep the limits, on synthetic logs."""

from pathlib import Path
from typing import Any

import numpy as np

import toc_opt
from toc_opt.learning.experiments import medical
from toc_opt.parallel import workers

from suites.measure import table

BUDGET = 0.3
TREATED = {"table": {"action": ["1"], "cost": [1]}, "at_most": 10}


def medical_log(rows: int, seed: int, noise: bool = False) -> Any:
    """Return stays of 50 steps with 10% randomised overrides, or with advice that is pure noise."""
    problem, random = medical(), np.random.default_rng([seed, 1])
    following = np.array(
        [[0.9 if a == h else 0.1 for a in problem.actions] for h in problem.advice]
    )
    advised = np.broadcast_to(0.5 if noise else following, problem.shape)
    policy = toc_opt.Policy(
        problem.states, problem.advice, problem.actions, np.ones(2), np.full((2, 2), 0.5), advised
    )
    frame = toc_opt.simulate(
        problem, policy, rows // 50, steps=50, seed=seed, log=True
    ).log.to_frame()
    frame["reward"] = (random.random(len(frame)) < frame["reward"]).astype(int)
    if noise:
        frame["advice"] = random.choice(problem.advice, len(frame))
    return frame


def _repeat(seed: int) -> dict[str, float]:
    truth, problem = medical(), toc_opt.estimate(medical_log(5000, seed), 0.99).problem
    best, silent = (toc_opt.solve(truth, budget).value for budget in (BUDGET, 0))
    plain = toc_opt.solve(problem, BUDGET, confidence=0.5)
    doubt, real = toc_opt.uncertainty(plain), toc_opt.evaluate(truth, plain.policy)
    noisy = toc_opt.estimate(medical_log(5000, seed, noise=True), 0.99).problem
    noise = toc_opt.solve(noisy, BUDGET, confidence=0.5)
    return {
        "the value's interval covers the true optimum": best in doubt.value,
        "it covers the policy's true value": real.value in doubt.value,
        "the share's interval covers the policy's true share": real.ask_share in doubt.ask_share,
        "the gain's interval covers the true gain": best - silent in doubt.gain,
        "a gain is claimed for advice that is noise": toc_opt.uncertainty(noise).gain_is_clear,
    } | _margins(seed)


def _margins(seed: int) -> dict[str, float]:
    truth, problem = medical(), toc_opt.estimate(medical_log(5000, seed), 0.99).problem
    limited = toc_opt.with_rules(problem, limits={"treated": TREATED})
    events = {}
    for confidence in (0.95, 0.5):
        asking, treating = (
            toc_opt.evaluate(truth, toc_opt.solve(fitted, BUDGET, confidence=confidence).policy)
            for fitted in (problem, limited)
        )
        treated = treating.visits @ treating.acting[:, 1]
        events |= {
            f"at confidence {confidence}, the true budget is kept": asking.ask_share <= BUDGET,
            f"at {confidence}, so is a limit on treatments": treated <= TREATED["at_most"],
            f"at {confidence}, the mean true share of asks": asking.ask_share,
        }
    return events


def run(quick: bool, plots: Path) -> None:
    with workers(jobs=2) as executor:
        repeats = list(executor.map(_repeat, range(1 if quick else 200)))
    rows = (
        [event, f"{np.mean([repeat[event] for repeat in repeats]):.1%}"] for event in repeats[0]
    )
    table(
        f"{len(repeats)} medical logs of 5,000 rows, at budget {BUDGET}",
        ["event", "share of repeats"],
        rows,
    )
