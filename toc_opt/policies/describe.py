"""A policy in words."""

import math
import re
from dataclasses import dataclass

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, csr, entry_rows, one_hot, row_sums
from toc_opt.support.wording import Listing, percent
from toc_opt.tables.table import Labels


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


def own_memory(policy: Policy) -> Labels:
    """Return each memory value without the counts that a cap or a horizon adds to it."""
    counts = re.compile(r"(^|,)(asks(\[.*\])?=\d+|step=\d+)(,.*)?$")
    names = [counts.sub("", name) for name in policy.memories]
    if policy.horizon:
        names = [re.sub(r"(^|,)\d+$", "", name) for name in names[:-1]]
        names.append(names[0])  # the end has no rules
    return Labels.of(names)


def own_memories(policy: Policy) -> int:
    """Return the number of memory values, apart from the counts for a cap or a horizon."""
    return len(own_memory(policy).names)


@dataclass(frozen=True, eq=False)
class MemoryGraph:
    """How a policy moves among its memory values.

    Attributes
    ----------
    start, steps, asks : ndarray of shape (values,)
        The chance of starting in each, and the shares of all steps that are, and that ask, in it.
    flow : ndarray of shape (values, values)
        The share of all steps that move from one to another.
    causes : dict
        For each such move, the commonest steps that make it.
    """

    names: tuple[str, ...]
    start: FloatArray
    steps: FloatArray
    asks: FloatArray
    flow: FloatArray
    causes: dict[tuple[int, int], str]

    def listing(self) -> Listing:
        rows = [
            [
                self.names[one],
                self.names[other],
                percent(self.flow[one, other] / self.steps[one]),
                text,
            ]
            for (one, other), text in self.causes.items()
        ]
        return Listing(
            ["from", "to", "of its steps", "mostly after: state (advice) -> action"], rows
        )


def memory_graph(policy: Policy, evaluation: Evaluation) -> MemoryGraph:
    """Return the graph of a policy's own memory values."""
    own, choices, of_signal = own_memory(policy), policy.choices, policy.queries.of_signal
    count, row = len(own.names), entry_rows(choices)
    share = (_heard(evaluation) * policy.asks[:, of_signal]).ravel()[row] * choices.data
    (rule, signal), (then, action) = (
        divmod(row, len(of_signal)),
        divmod(choices.indices, len(policy.actions)),
    )
    share *= (then < len(policy.memories) - bool(policy.horizon)) / evaluation.steps
    shape = len(policy.states), len(of_signal), len(policy.actions)
    moves = csr(
        share,
        own.codes[policy.node_memory[rule]] * count + own.codes[then],
        np.ravel_multi_index((policy.node_state[rule], signal, action), shape),
        (count**2, math.prod(shape)),
    )
    flow, causes = row_sums(moves).reshape(count, count), {}
    for one, other in np.argwhere(flow > 0).tolist():
        steps = moves[[one * count + other]]
        top = steps.indices[np.argsort(-steps.data)[: np.count_nonzero(steps.data)]]
        texts = [
            policy.states[state]
            + f" ({policy.queries.signal_advice.at(heard)})" * int(heard != NOBODY)
            + f" -> {policy.actions[taken]}"
            for state, heard, taken in zip(*np.unravel_index(top[:3], shape), strict=True)
        ]
        causes[one, other] = "; ".join(texts + ["..."] * (len(top) > 3))
    steps_in, asks_in = (
        np.bincount(own.codes[policy.node_memory], amounts / evaluation.steps, count).astype(float)
        for amounts in (evaluation.state_visits, evaluation.state_asks)
    )
    start = np.bincount(own.codes, policy.start, count).astype(float)
    return MemoryGraph(tuple(own.names), start, steps_in, asks_in, flow, causes)


def rule_rows(policy: Policy, evaluation: Evaluation, most: int, most_advice: int = 4) -> Listing:
    """Return the most used rules, without the parts that are never used."""
    core, heard, rows = evaluation.core, _heard(evaluation), []
    queries, rules = core.queries, busiest(evaluation.state_visits, most)
    labels, own, actions = policy.rule_labels(rules), own_memory(policy), policy.actions
    acts = _by_action(evaluation, rules)
    if len(own.names) > 1 and len(core.states) == len(policy.asks):
        signals = len(queries.of_signal)
        part = policy.choices[(rules[:, None] * signals + np.arange(signals)).ravel()]
        then, action = np.divmod(part.indices, len(actions))
        shape = part.shape[0], len(own.names) * len(actions)
        joint = csr(part.data, entry_rows(part), own.codes[then] * len(actions) + action, shape)
        acts = joint.toarray().reshape(len(rules), signals, -1)
        actions = tuple(f"{action}, then {name}" for name in own.names for action in actions)
    for rule, label, act in zip(rules, labels, acts, strict=True):
        asks, whom, advised = policy.asks[rule], [], []
        for query in np.flatnonzero(asks[NOBODY + 1 :]) + 1:
            human = queries.humans[query - 1]
            advice = np.flatnonzero((queries.of_signal == query) & (core.cell_pairs[rule] > 0))
            parts = [
                f"{queries.signal_advice.at(at)} -> {_choice(act[at], actions)}"
                for at in advice[busiest(heard[rule, advice], most_advice)]
            ] + ["..."] * (len(advice) > most_advice)
            whom.append(f"{human} " * queries.named + percent(asks[query]))
            advised.append(f"{human}: " * bool(np.count_nonzero(asks[1:]) > 1) + "; ".join(parts))
        rows.append(
            [
                label,
                percent(evaluation.state_visits[rule] / evaluation.steps),
                ", ".join(whom) or percent(0),
                _choice(act[NOBODY], actions) if asks[NOBODY] else "-",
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
