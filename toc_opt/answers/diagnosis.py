"""Where an environment stands in Table 1, judged from its numbers."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.answers.references import baselines
from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, csr, entry_rows, row_sums, scale_rows
from toc_opt.support.wording import shown

_TOLERANCE = 1e-9
_MOST_BELIEFS = 4000
_MOST_STATES_TO_SOLVE = 50_000


@dataclass(frozen=True)
class Markov:
    """Whether the latest observation tells all that the history does.

    Attributes
    ----------
    holds : bool or None
        None where no difference was found in histories of up to `depth` steps, which is no proof.
    witness : tuple of str
        Where it fails: two histories that end alike, and what differs after them.
    """

    holds: bool | None
    depth: int | None = None
    witness: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.holds is None:
            return f"no difference in histories of up to {self.depth} steps, which is no proof"
        return "yes" if self.holds else "no: after [{}] and after [{}], {}".format(*self.witness)


@dataclass(frozen=True)
class Diagnosis:
    """The row of Table 1, the Markov properties of Defs. 4 and 8, and the verdict of Thm. 7."""

    environment: str
    experimental: Markov
    counterfactual: Markov
    human_dispensable: bool | None
    reason: str

    def facts(self) -> dict[str, Any]:
        verdict = {True: "yes", False: "no", None: "not assured"}[self.human_dispensable]
        return {
            "environment": self.environment,
            "experimentally Markov": self.experimental,
            "counterfactually Markov": self.counterfactual,
            "human can be left out": f"{verdict}: {self.reason}",
        }


def diagnose(problem: Problem) -> Diagnosis:
    """Return the diagnosis of a problem's environment. Its rules play no part.

    With several humans, the counterfactual agent is one that asks any of them at each step.

    Parameters
    ----------
    problem : Problem
    """
    rules = problem.rules
    plain = Options(forbidden=rules.forbidden, horizon=rules.horizon, average=rules.average)
    problem = replace(problem, rules=plain)
    fresh = problem.draw is not None
    experimental, counterfactual = (
        Markov(True) if fresh else _markov(problem, hears) for hears in (False, True)
    )
    live = np.flatnonzero(problem.core.live)
    some = np.zeros(len(problem.states), dtype=int)
    some[problem.pair_state[live]] = live
    informed = (
        np.abs(problem.says[live] - problem.says[some[problem.pair_state[live]]]).max() > 1e-12
    )
    if not informed:
        return Diagnosis(
            environment="MDPUC-" if fresh else "DSCM-",
            experimental=experimental,
            counterfactual=counterfactual,
            human_dispensable=True,
            reason="the advice depends on the state alone (Thm. 7)",
        )
    environment = (
        "MDPUC"
        if fresh
        else "MDPUC+"
        if experimental.holds and _drawn_before_the_state(problem)
        else "DSCM"
    )
    dispensable, reason = (
        None,
        "the advice depends on the hidden value; toc-opt solve and toc-opt plan show what "
        "it is worth",
    )
    if fresh and len(problem.states) <= _MOST_STATES_TO_SOLVE:
        with suppress(InputError):  # without the rules, a loop may gain for ever
            references = baselines(problem)
            never, always = references["never ask"].value, references["always ask"].value
            if never is not None and always is not None:
                dispensable = abs(always - never) <= 1e-9 * abs(never)
                reason = f"never asking is worth {shown(never)}, and always asking {shown(always)}"
    return Diagnosis(
        environment=environment,
        experimental=experimental,
        counterfactual=counterfactual,
        human_dispensable=dispensable,
        reason=reason,
    )


def _drawn_before_the_state(problem: Problem) -> bool:
    """Return whether the next hidden value, whatever state it leads to, ignores the past."""
    rows = problem.transition[
        np.flatnonzero((problem.defined & problem.core.live[:, None]).ravel())
    ]
    rows = rows[np.flatnonzero(row_sums(rows))]
    drawn = scale_rows(rows, 1 / row_sums(rows)) @ csr(
        1.0, np.arange(problem.pairs), problem.pair_hidden, (problem.pairs, len(problem.hidden))
    )
    usual = row_sums(drawn.T) / max(drawn.shape[0], 1)
    return bool(np.allclose(drawn.data, usual[drawn.indices], rtol=0, atol=_TOLERANCE))


def _markov(problem: Problem, hears: bool) -> Markov:
    """Search histories breadth first, following only beliefs that are new directions.

    Predictions are linear in the belief, so once the beliefs that end in an observation span all
    that can, agreement among them is a proof.
    """
    signals = problem.queries.signals()
    used = (np.arange(len(signals)) != NOBODY) == hears
    actions, kinds = len(problem.actions), int(used.sum())
    observe = problem.core.signal_matrix[:, np.flatnonzero(np.tile(used, len(problem.states)))]
    bases: dict[int, list[FloatArray]] = {}
    firsts: dict[int, tuple[str, FloatArray, Any]] = {}
    waiting: deque[tuple[int, FloatArray, str, int]] = deque()
    scale = np.abs(problem.reward).max() or 1.0

    def name(seen: int) -> str:
        human, advice = signals[seen % kinds + hears]
        told = f" advised {advice}" + f" by {human}" * problem.queries.named
        return problem.states[seen // kinds] + told * hears

    def split(arrived: Any, history: str, depth: int) -> None:
        joint = observe[arrived.indices]
        pair, weight = (
            arrived.indices[entry_rows(joint)],
            arrived.data[entry_rows(joint)] * joint.data,
        )
        for seen in np.unique(joint.indices).tolist():
            first, last = problem.core.first_pair[seen // kinds : seen // kinds + 2]
            own = joint.indices == seen
            belief = np.bincount(
                pair[own] - first, weight[own] / weight[own].sum(), last - first
            ).astype(float)
            basis = bases.setdefault(seen, [])
            novel = belief
            for _ in range(2):  # twice, so that rounding leaves nothing behind
                novel = novel - sum((direction @ novel) * direction for direction in basis)
            if (length := np.linalg.norm(novel)) > _TOLERANCE:
                basis.append(novel / length)
                waiting.append((seen, belief, history + name(seen), depth))

    split(sparse.csr_array(problem.initial[None, :]), "", 1)
    for _ in range(_MOST_BELIEFS):
        if not waiting:
            return Markov(True)
        seen, belief, history, depth = waiting.popleft()
        state, first = seen // kinds, problem.core.first_pair[seen // kinds]
        open_ = np.flatnonzero(problem.allowed[state])
        pairs = first + np.arange(len(belief))
        mixing = csr(
            belief[:, None],
            np.arange(len(open_)),
            pairs[:, None] * actions + open_,
            (len(open_), problem.reward.size),
        )
        arrivals, rewards = mixing @ problem.transition, mixing @ problem.reward.ravel()
        chances = sparse.hstack([arrivals @ observe, mixing @ problem.ending], format="csr")
        other, other_rewards, other_chances = firsts.setdefault(seen, (history, rewards, chances))
        if (apart := np.abs(rewards - other_rewards)).max() > _TOLERANCE * scale:
            at, sign = int(apart.argmax()), problem.sign
            what = (
                f"the expected {'cost' if problem.minimise else 'reward'} of "
                f"{problem.actions[open_[at]]}"
            )
            return Markov(
                False,
                depth,
                (
                    other,
                    history,
                    f"{what} is {sign * other_rewards[at]:.6g} and {sign * rewards[at]:.6g}",
                ),
            )
        if (apart := abs(chances - other_chances)).max() > _TOLERANCE:
            at, then = divmod(int(apart.argmax()), chances.shape[1])
            outcome = (
                name(then) if then < observe.shape[1] else problem.terminal[then - observe.shape[1]]
            )
            what = f"the chance that {problem.actions[open_[at]]} leads to {outcome}"
            return Markov(
                False,
                depth,
                (
                    other,
                    history,
                    f"{what} is {other_chances[at, then]:.6g} and {chances[at, then]:.6g}",
                ),
            )
        for at, action in enumerate(open_):
            split(arrivals[[at]], f"{history}, do {problem.actions[action]}, ", depth + 1)
    return Markov(None, waiting[0][3] - 1) if waiting else Markov(True)
