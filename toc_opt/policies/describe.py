"""A policy in words."""

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, one_hot
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.problems.problem import Problem
from toc_opt.wording import Listing, percent


def _choice(weights: FloatArray, actions: tuple[str, ...], most: int = 3) -> str:
    ranked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    if len(ranked) == 1:
        return actions[int(ranked[0])]
    shown = " / ".join(f"{actions[at]} {percent(weights[at])}" for at in ranked[:most])
    return shown + " / ..." * (len(ranked) > most)


def busiest(weights: np.ndarray, most: int) -> IntArray:
    """Return every position in order if there are few, and else those with the most weight."""
    if len(weights) <= most:
        return np.arange(len(weights))
    return np.argsort(-weights, kind="stable")[:most]


def _heard(evaluation: Evaluation) -> FloatArray:
    """Return the visits to each state, split by the signal that each query would give."""
    core = evaluation.core
    return np.asarray(core.signal_matrix.T @ evaluation.visits).reshape(core.shape[:2])


def _by_action(evaluation: Evaluation, rules: IntArray | slice) -> FloatArray:
    act = evaluation.table.act[rules]
    return np.asarray(act.reshape(*act.shape[:2], -1, len(evaluation.core.actions)).sum(axis=2))


def rule_rows(policy: Policy, evaluation: Evaluation, most: int, most_advice: int = 4) -> Listing:
    """Return the most used rules, without the parts that are never used."""
    core, heard, rows = evaluation.core, _heard(evaluation), []
    queries, rules = core.queries, busiest(evaluation.state_visits, most)
    labels = policy.rule_labels(rules)
    for rule, label, act in zip(rules, labels, _by_action(evaluation, rules), strict=True):
        asks, whom, advised = policy.asks[rule], [], []
        for query in np.flatnonzero(asks[NOBODY + 1 :]) + 1:
            human = queries.humans[query - 1]
            advice = np.flatnonzero((queries.of_signal == query) & (core.cell_pairs[rule] > 0))
            parts = [
                f"{queries.signal_advice.at(at)} -> {_choice(act[at], policy.actions)}"
                for at in advice[busiest(heard[rule, advice], most_advice)]
            ] + ["..."] * (len(advice) > most_advice)
            whom.append(f"{human} " * queries.named + percent(asks[query]))
            advised.append(f"{human}: " * bool(np.count_nonzero(asks[1:]) > 1) + "; ".join(parts))
        rows.append(
            [
                label,
                percent(evaluation.state_visits[rule] / evaluation.steps),
                ", ".join(whom) or percent(0),
                _choice(act[NOBODY], policy.actions) if asks[NOBODY] else "-",
                " | ".join(advised) or "-",
            ]
        )
    first, kind = ("state@memory", "rules") if policy.remembers else ("state", "states")
    note = f"These are the {len(rows)} most visited of {len(policy.asks):,} {kind}."
    header = [first, "of steps", "asks", "acts alone", "advice -> action"]
    return Listing(header, rows, note * (len(rows) < len(policy.asks)))


def override_share(problem: Problem, evaluation: Evaluation) -> float | None:
    """Return the share of asks after which the agent does other than advised, if defined."""
    advised = problem.signal_action[NOBODY + 1 :]
    if evaluation.asks <= 0 or (advised < 0).any():
        return None
    heard = (_heard(evaluation) * evaluation.table.ask[:, problem.queries.of_signal])[
        :, NOBODY + 1 :
    ]
    act = _by_action(evaluation, slice(None))[:, NOBODY + 1 :]
    differs = np.einsum("sha,ha->sh", act, 1 - one_hot(advised, len(problem.actions)))
    return float((heard * differs).sum() / heard.sum())
