"""Bringing a list of rules within the constraints, in few evaluations.

The repair of tables, in `local.repair`, moves each state by itself, which would break the rules
apart. Here all the states of a rule move together, by the same program as tunes them.
"""

import numpy as np

from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.solvers.local.sequential_lp import StepProgram
from toc_opt.solvers.plain_rules.choices import PlainRules
from toc_opt.support.arrays import FloatArray

_MOST_NEWTON_STEPS = 12  # each leaves at most about a tenth of the excess, and usually none
_OVERSHOOT = 0.02  # aim inside by this share of an excess, which the curvature then seldom undoes
_LEFT_OVER = 0.1  # a box is wide enough if its step is predicted to leave this share of the excess
_WIDENING = 3.0  # a wider box than is needed adds curvature, and a narrower one only another LP


def repaired(rules: PlainRules, program: StepProgram) -> PlainRules | None:
    """Return rules nearby that keep every constraint, or None if none are found."""
    if rules.partition.core.deterministic:
        rounded = _rounded(rules)
        return None if rounded is None else _with_fewer_asking(rounded, program)
    here: PlainRules | None = rules
    for _ in range(_MOST_NEWTON_STEPS):
        if here is None or here.feasible or program.deadline.passed:
            break
        here = _newton_step(here, program)
    if here is not None and here.feasible:
        return here
    return _with_fewer_asking(rules, program)


def _rounded(rules: PlainRules) -> PlainRules | None:
    """Return the rules that always make their likeliest choices, or None if those have no value."""
    pure = rules.table.likeliest()
    return rules if rules.same_choices(pure) else rules.with_table(pure)


def _newton_step(here: PlainRules, program: StepProgram) -> PlainRules | None:
    """Return the rules after a step that removes the excess, to first order.

    It moves only the choices that are random already, if those suffice. At a local optimum they
    trade reward for use at the prices, whereas a new choice may cost far more than its slope says.
    """
    randomness = np.minimum(here.choices, 1 - here.choices)
    for widest in (randomness, np.ones(len(randomness))):
        if (change := _least_change(here, widest, program)) is not None:
            return here.moved(change)
    return None


def _least_change(here: PlainRules, widest: FloatArray, program: StepProgram) -> FloatArray | None:
    """Return the best step in about the smallest share of a box that removes the excess."""
    over = np.maximum(here.excess, 0)
    broken = over > 0
    reach = np.abs(here.gradients[1:][broken]) @ widest
    if not reach.all():
        return None
    share = (over[broken] / reach).max()
    while share < 1:
        share = min(_WIDENING * share, 1.0)
        step = program.solve(here.linearisation, share * widest, here.excess + _OVERSHOOT * over)
        if step is None:
            break
        left = here.excess + here.gradients[1:] @ step.change
        if np.maximum(left, 0).sum() <= _LEFT_OVER * over.sum():
            return step.change
    return None


def without_asks(rules: PlainRules, where: list[int]) -> PolicyTable:
    """Return the table in which some rules never ask."""
    ask = rules.table.ask.copy()
    ask[where] = np.arange(ask.shape[1]) == NOBODY
    return PolicyTable(ask, rules.table.act)


def _with_fewer_asking(rules: PlainRules, program: StepProgram) -> PlainRules | None:
    """Stop one rule after another from asking, the least useful first, until all is well."""
    here: PlainRules | None = rules
    while here is not None and not here.feasible:
        partition = here.partition
        optional = (partition.open.ask[:, NOBODY] > 0) & (here.table.ask[:, NOBODY] < 1)
        asking = np.flatnonzero(optional).tolist()
        if not asking:
            return None
        if len(asking) == 1 or program.deadline.passed:
            table = without_asks(here, asking)
        else:
            tables = [without_asks(here, [rule]) for rule in asking]
            rewards = [here.predicted(table)[0] for table in tables]
            table = tables[int(np.argmax(rewards))]
        here = here.with_table(table)
    return here
