"""Making a list of rules as plain as it can be at next to no cost."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.errors import NoValueError
from toc_opt.solvers.local.sequential_lp import StepProgram
from toc_opt.solvers.plain_rules.choices import WORTH_A_RULE, Partition, PlainRules, live_states
from toc_opt.solvers.plain_rules.conditions import Condition, first_met
from toc_opt.solvers.plain_rules.repair import repaired, without_asks
from toc_opt.support.arrays import IntArray, normalised, one_hot
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError, enforced

_WORTH_ROUND_FIGURES = 5 * WORTH_A_RULE  # a share in whole percent is worth a little more
_DENOMINATORS = (100, 1000, 100_000)  # a sentence shows a percentage to 0, 1 or 3 decimals
_SCREEN = 3.0  # a change is evaluated unless it is predicted to cost this many allowances


def simplified(rules: PlainRules, program: StepProgram) -> tuple[Partition, PolicyTable]:
    """Return the list without idle asks, needless random choices, odd figures and idle tests."""
    # Each step only replaces the rules when it is done, so any of them may be abandoned.
    with suppress(NoValueError, OverdueError), enforced(program.deadline, SEARCH_LATENESS):
        resolution = rules.evaluation.gap_scale.resolution
        for rule in range(len(rules.partition)):
            rules = _changed_if_cheap(rules, _acting_alone(rules, rule), resolution, program)
        allowance = WORTH_A_RULE * rules.scale
        pure_acts = PolicyTable(rules.table.ask, rules.table.likeliest().act)
        rules = _changed_if_cheap(rules, pure_acts, allowance, program)
        pure_asks = PolicyTable(rules.table.likeliest().ask, rules.table.act)
        rules = _changed_if_cheap(rules, pure_asks, allowance, program)
        rules = _in_round_figures(rules, program)
    return _shortest(rules.partition, _completed(rules))


def _worth_trying(rules: PlainRules, table: PolicyTable, allowance: float) -> bool:
    predicted_reward, _ = rules.predicted(table)
    return predicted_reward >= rules.reward - _SCREEN * allowance


def _changed_if_cheap(
    rules: PlainRules, table: PolicyTable, allowance: float, program: StepProgram
) -> PlainRules:
    """Return the rules with other choices, repaired, if that costs at most an allowance."""
    if rules.same_choices(table) or program.deadline.passed:
        return rules
    if not _worth_trying(rules, table, allowance):
        return rules
    trial = rules.with_table(table)
    if trial is not None:
        trial = repaired(trial, program)
    return trial if trial and trial.reward >= rules.reward - allowance else rules


def _acting_alone(rules: PlainRules, rule: int) -> PolicyTable:
    """Return the table in which a rule takes its actions as often as it does, but never asks."""
    partition = rules.partition
    if rules.table.ask[rule, NOBODY] == 1 or not partition.open.ask[rule, NOBODY]:
        return rules.table
    core = partition.core
    weights = rules.evaluation.visits * (partition.rule[core.pair_state] == rule)
    by_action = (weights @ rules.evaluation.acting).reshape(-1, len(core.actions)).sum(axis=0)
    by_layer = np.tile(by_action, core.layers)
    act = rules.table.act.copy()
    act[rule, NOBODY] = normalised(by_layer * partition.open.act[rule, NOBODY], act[rule, NOBODY])
    table = PolicyTable(without_asks(rules, [rule]).ask, act)
    return table.likeliest() if core.deterministic else table


def _roundings(rules: PlainRules) -> Iterator[PolicyTable]:
    """Yield the table in ever finer figures, with its asks rounded to the nearest and then down."""
    for denominator in _DENOMINATORS:
        for whole in (np.round, np.floor):
            ask = whole(rules.table.ask * denominator)
            ask[:, NOBODY] = np.maximum(denominator - ask[:, NOBODY + 1 :].sum(axis=1), 0)
            yield rules.partition.table(ask, np.round(rules.table.act * denominator))


def _in_round_figures(rules: PlainRules, program: StepProgram) -> PlainRules:
    allowance = _WORTH_ROUND_FIGURES * rules.scale
    for table in _roundings(rules):
        if program.deadline.passed or rules.same_choices(table):
            break
        # A change that uses over twice the slack, to first order, is sure to break a limit.
        _, predicted_excess = rules.predicted(table)
        added = predicted_excess - rules.excess
        breaks_limit = ((rules.excess < 0) & (added > -2 * rules.excess)).any()
        if breaks_limit or not _worth_trying(rules, table, allowance):
            continue
        trial = rules.with_table(table)
        if trial and trial.feasible and trial.reward >= rules.reward - allowance:
            return trial
    return rules


def _completed(rules: PlainRules) -> PolicyTable:
    """Return the table that meets advice it never hears with its likeliest action alone."""
    partition = rules.partition
    core = partition.core
    table = rules.table
    heard = partition.possible & (table.ask[:, core.queries.of_signal] > 0)
    by_action = table.act[:, NOBODY].reshape(len(partition), -1, len(core.actions)).sum(axis=1)
    by_layer = np.tile(by_action, core.layers)
    usual = ((1 + by_layer[:, None]) * partition.open.act).argmax(axis=2)
    act = np.where(heard[:, :, None], table.act, one_hot(usual, core.shape[2]))
    return PolicyTable(table.ask, act)


def _shortest(partition: Partition, table: PolicyTable) -> tuple[Partition, PolicyTable]:
    """Return the list without the tests and rules that change no live state's choices."""
    core = partition.core
    live = live_states(core)
    choices = table.joint(core).reshape(len(partition), -1)
    _, kind = np.unique(choices, axis=0, return_inverse=True)
    kind = kind.ravel()  # rules of one kind make the same choices

    def applying(conditions: dict[int, Condition]) -> IntArray:
        return np.array(list(conditions))[first_met(list(conditions.values()), len(live))]

    def same_policy(conditions: dict[int, Condition]) -> bool:
        return bool((kind[applying(conditions)] == kind[partition.rule])[live].all())

    kept = dict(enumerate(partition.conditions))
    for rule in range(len(partition) - 1):
        others = {at: condition for at, condition in kept.items() if at != rule}
        if same_policy(others):
            kept = others
            continue
        for feature in list(kept[rule]):
            fewer = {own: allowed for own, allowed in kept[rule].items() if own is not feature}
            if fewer and same_policy(kept | {rule: fewer}):
                kept[rule] = fewer
    used = np.unique(applying(kept)[live])
    shorter = Partition(core, list(kept.values()))
    return shorter, PolicyTable(table.ask[used], table.act[used])
