"""Where an environment stands in Table 1, judged from its numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.answers.markov import CHANCE_TOLERANCE, Markov, markov_property
from toc_opt.answers.references import baselines
from toc_opt.errors import InputError
from toc_opt.problems.estimates import holds_only_if_obeyed, limits_from_log
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import csr, row_sums, scale_rows
from toc_opt.support.wording import shown

_MOST_BELIEFS = 4000
"""The search of histories gives up after so many, with no proof."""

_MOST_STATES_TO_SOLVE = 50_000
"""A diagnosis should be quick, so a larger problem's baselines are not worked out."""

_ADVICE_ROUNDING = 1e-12
"""Chances of advice that are nearer than this differ only by the rounding in making them."""

_VALUE_ROUNDING = 1e-9
"""The relative difference between two values that linear solves cannot resolve."""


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
    problem = _without_rules(problem)
    fresh = problem.draw is not None
    experimental = _markov(problem, hears_advice=False)
    counterfactual = _markov(problem, hears_advice=True)

    advice_informs = _advice_depends_on_hidden(problem)
    if not advice_informs:
        environment = "MDPUC-" if fresh else "DSCM-"
    elif fresh:
        environment = "MDPUC"
    elif experimental.holds and _drawn_before_the_state(problem):
        environment = "MDPUC+"
    else:
        environment = "DSCM"

    dispensable: bool | None
    if advice_informs or problem.changed_by_asking:  # Thm. 7 is for asks that only inform
        dispensable, reason = _dispensable_by_value(problem)
    else:
        dispensable = True
        reason = "the advice depends on the state alone (Thm. 7)"
    return Diagnosis(environment, experimental, counterfactual, dispensable, reason)


def _without_rules(problem: Problem) -> Problem:
    """Return the problem with only the options that say what its tables hold."""
    given = problem.rules
    plain = Options(forbidden=given.forbidden, horizon=given.horizon, average=given.average)
    if holds_only_if_obeyed(problem.counts):
        plain = replace(
            plain,
            obey=given.obey,
            never_ask=given.never_ask,
            must_ask=given.must_ask,
            limits=limits_from_log(given),
        )
    return replace(problem, rules=plain)


def _markov(problem: Problem, *, hears_advice: bool) -> Markov:
    if problem.draw is not None:  # the hidden value is drawn afresh at each step
        return Markov(holds=True)
    return markov_property(problem, hears_advice=hears_advice, most_beliefs=_MOST_BELIEFS)


def _advice_depends_on_hidden(problem: Problem) -> bool:
    """Return whether two hidden values that can occur in one state are advised differently."""
    live = np.flatnonzero(problem.core.live)
    state = problem.pair_state[live]
    one_pair_of_state = np.zeros(len(problem.states), dtype=int)
    one_pair_of_state[state] = live
    difference = problem.says[live] - problem.says[one_pair_of_state[state]]
    return bool(np.abs(difference).max() > _ADVICE_ROUNDING)


def _dispensable_by_value(problem: Problem) -> tuple[bool | None, str]:
    """Return whether never asking is worth as much as always asking, and the reason."""
    cause = "the advice depends on the hidden value"
    if problem.changed_by_asking:
        cause = f"an ask changes {', '.join(problem.changed_by_asking)}"
    unknown = None, f"{cause}; toc-opt solve and toc-opt plan show what it is worth"
    if problem.draw is None or len(problem.states) > _MOST_STATES_TO_SOLVE:
        return unknown
    try:
        references = baselines(problem)
    except InputError:  # without the rules, a loop may gain for ever
        return unknown
    never = references["never ask"].value
    always = references["always ask"].value
    if never is None or always is None:
        return unknown
    reason = f"never asking is worth {shown(never)}, and always asking {shown(always)}"
    if problem.rules.obey:  # then always asking can lose, although some asks would gain
        return None, reason
    rounding = _VALUE_ROUNDING * abs(never)
    if problem.changed_by_asking:  # likewise, but a gain from always asking settles it
        always_gains = problem.sign * (always - never) > rounding
        return (False if always_gains else None), reason
    return abs(always - never) <= rounding, reason


def _drawn_before_the_state(problem: Problem) -> bool:
    """Return whether the next hidden value, whatever state it leads to, ignores the past."""
    can_occur = problem.defined & problem.core.live[:, None]
    moves = problem.transition[np.flatnonzero(can_occur.ravel())]
    moves = moves[np.flatnonzero(row_sums(moves))]  # leave out those that always end
    shape = (problem.pairs, len(problem.hidden))
    hidden_of_pair = csr(1.0, np.arange(problem.pairs), problem.pair_hidden, shape)
    drawn = scale_rows(moves, 1 / row_sums(moves)) @ hidden_of_pair
    mean = row_sums(drawn.T) / max(drawn.shape[0], 1)
    return bool(np.allclose(drawn.data, mean[drawn.indices], rtol=0, atol=CHANCE_TOLERANCE))
