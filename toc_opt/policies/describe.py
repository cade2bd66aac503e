"""A policy in words."""

from collections.abc import Mapping

import numpy as np

from toc_opt.arrays import IntArray, one_hot
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.policy import Policy
from toc_opt.wording import Listing, percent


def _choice(weights: Mapping[str, float], most: int = 3) -> str:
    if len(weights) == 1:
        return next(iter(weights))
    ranked = sorted(weights.items(), key=lambda item: -item[1])
    return " / ".join(f"{action} {percent(p)}" for action, p in ranked[:most]) + " / ..." * (
        len(ranked) > most
    )


def busiest(weights: np.ndarray, most: int) -> IntArray:
    """Return every position in order if there are few, and else those with the most weight."""
    return (
        np.arange(len(weights))
        if len(weights) <= most
        else np.argsort(-weights, kind="stable")[:most]
    )


def rule_rows(policy: Policy, found: Evaluation, most: int, most_advice: int = 4) -> Listing:
    """Return the rules of the most visited states, without the parts that are never used."""
    problem, rows = found.process.problem, []
    states = busiest(found.state_visits, most)
    heard = (problem.hearing.T @ found.visits).reshape(problem.heard.shape)
    for state, (label, rule) in zip(states, policy.to_dict(states).items(), strict=True):
        possible = np.flatnonzero(problem.heard[state])
        likely = [
            problem.advice[at] for at in possible[busiest(heard[state, possible], most_advice)]
        ]
        advised = "; ".join(f"{advice} -> {_choice(rule['advised'][advice])}" for advice in likely)
        advised += "; ..." * (len(possible) > most_advice)
        share = percent(found.state_visits[state] / found.steps)
        rows.append(
            [
                label,
                share,
                percent(rule["ask"]),
                _choice(rule["alone"]) if rule["ask"] < 1 else "-",
                advised if rule["ask"] else "-",
            ]
        )
    left = len(policy.states) - len(rows)
    note = (
        f"These are the {len(rows)} most visited of {len(policy.states):,} states." if left else ""
    )
    return Listing(["state", "of steps", "asks", "acts alone", "advice -> action"], rows, note)


def override_share(policy: Policy, found: Evaluation) -> float | None:
    """Return the share of asks after which the agent does other than advised, if defined."""
    problem = found.process.problem
    if found.asks <= 0 or (problem.advice_action < 0).any():
        return None
    heard = (problem.hearing.T @ found.visits).reshape(problem.heard.shape) * policy.ask[:, None]
    differs = np.einsum(
        "sha,ha->sh", policy.advised, 1 - one_hot(problem.advice_action, len(problem.actions))
    )
    return float((heard * differs).sum() / heard.sum())
