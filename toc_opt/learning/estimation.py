"""Estimating a problem from a log, after an audit of what the log can tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.learning.ask_effects import AskEffect, ask_effect
from toc_opt.learning.audit import (
    Audit,
    UnidentifiedError,
    audit_handover,
    audit_overriding,
    audit_with_effects,
)
from toc_opt.learning.freshness import advice_after_asks, freshness
from toc_opt.learning.log import Log, read_log
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import BoolArray
from toc_opt.support.validation import checked_number
from toc_opt.tables.table import Labels

_REJECT_FRESH_BELOW = 1e-3
"""A strict level, since persistent advice makes a problem much harder to fit and to solve."""

_FEW_ROWS = 30


@dataclass(frozen=True, eq=False)
class EstimatedProblem:
    """An estimated problem, and what was decided on the way.

    Attributes
    ----------
    problem : Problem
        It keeps its counts, for margins and intervals.
    rows : int
        The steps of the log that were used.
    fresh_p_value : float, optional
        Of the test that advice is independent of the step before, where the log allows it.
    notes : tuple of str
        What was assumed, set aside or forbidden.
    ask_effect_p_value : float, optional
        Of the test that an ask changes neither rewards nor moves, where the log allows it.
    """

    problem: Problem
    rows: int
    fresh_p_value: float | None
    notes: tuple[str, ...]
    ask_effect_p_value: float | None = None


def estimate(
    source: Any,
    discount: float,
    *,
    randomised: bool = False,
    obey: bool = False,
    ask_effects: bool | None = None,
    terminal: Sequence[Any] = (),
    columns: Mapping[str, str] | None = None,
    factors: Sequence[str] = (),
    human: str | None = None,
    pool_humans: bool = False,
    forbid_unseen: bool = False,
    name: str = "estimated",
) -> EstimatedProblem:
    """Estimate a problem from a log of past steps.

    Parameters
    ----------
    source : data frame, or path of a CSV, Parquet or Excel file
        Columns state, advice, action, reward and next_state. Advice is blank where nobody asked.
        Optional columns are episode, step, human, probability (of the action taken) and, with
        `obey`, ask_probability.
    discount : float
        What a reward is worth for each step that it lies ahead, from 0 to 1.
    randomised : bool
        State that each action was chosen at random, or from the state and advice alone.
    obey : bool
        Estimate the problem in which asking hands over control, which needs no overrides. This
        states that asking, and the action taken alone, depended only on the state, or that their
        probabilities are logged.
    ask_effects : bool, optional
        Whether an ask itself changes the reward or the next state, so that the steps with one and
        those without are estimated apart. By default the log is tested for that.
    terminal : list of states
        Those that end an episode.
    columns : mapping, optional
        Your heading for any column that has another name.
    factors : list of str
        The columns that make up the state. Each X needs a column next_X. By default, a log with no
        column state has all such columns as its factors.
    human : str, optional
        Whose advice to estimate, where the column human names several.
    pool_humans : bool
        Treat all humans as one, mixed as in the log.
    forbid_unseen : bool
        Forbid an action in a state if it is not identified for all advice there. With `obey`,
        forbid taking an action alone in the states where the log never does.
    name : str
        The problem's name.

    Raises
    ------
    UnidentifiedError
        If the log cannot tell what some choice of a policy would lead to.
    """
    discount = checked_number("discount", discount, 0, 1)
    log = read_log(
        source,
        terminal=terminal,
        columns=columns,
        factors=factors,
        randomised=randomised,
        obey=obey,
        human=human,
        pool_humans=pool_humans,
    )
    p_value = freshness(log.counts)
    persistent = p_value is not None and p_value < _REJECT_FRESH_BELOW
    if obey and persistent:
        raise InputError(
            f"--obey needs fresh advice, and in this log advice depends on the step before (p = "
            f"{p_value:.2g}). The human sees something that lasts and that the state leaves out. "
            "Add it to the state, or collect randomised overrides and estimate without --obey."
        )
    effect = ask_effect(log)
    has_effects = (effect is not None and effect.is_clear) if ask_effects is None else ask_effects
    on_effects = _on_effects(effect, declared=ask_effects)
    if not persistent and ask_effects is not False:
        _refuse_advice_changed_by_asks(log)
    try:
        audit = _audit(
            log, persistent=persistent, ask_effects=has_effects, forbid_unseen=forbid_unseen
        )
    except UnidentifiedError as error:
        if not has_effects:
            raise
        raise UnidentifiedError(f"{error}\n{on_effects}", error.cells) from None
    counts = audit.fitter.counts
    problem = audit.fitter.problem(discount, audit.options, name)
    return EstimatedProblem(
        problem=replace(problem, counts=counts.to_table()),
        rows=int(counts.count.sum()),
        fresh_p_value=p_value,
        notes=(
            *log.notes,
            _on_freshness(p_value, persistent=persistent),
            on_effects,
            *_on_fit(log, audit),
        ),
        ask_effect_p_value=None if effect is None else effect.p_value,
    )


def _audit(log: Log, *, persistent: bool, ask_effects: bool, forbid_unseen: bool) -> Audit:
    if log.counts.obeyed:
        return audit_handover(log, ask_effects=ask_effects, forbid_unseen=forbid_unseen)
    if not ask_effects:
        return audit_overriding(log, persistent=persistent, forbid_unseen=forbid_unseen)
    if persistent:
        raise UnidentifiedError(
            "the advice in this log depends on the step before, so the human sees something that "
            "lasts. A step without an ask does not show it, so the log cannot tell what such a "
            "step does to it. Add it to the state, or pass --no-ask-effects if asks only inform.",
            cells=[],
        )
    return audit_with_effects(log, forbid_unseen=forbid_unseen)


def _refuse_advice_changed_by_asks(log: Log) -> None:
    p_value = advice_after_asks(log.counts)
    if p_value is not None and p_value < _REJECT_FRESH_BELOW:
        raise InputError(
            f"in this log, advice depends on whether the step before was an ask (p = "
            f"{p_value:.2g}), as when the human tires. Add that to the state, as columns such as "
            "just_asked and next_just_asked, or pass --no-ask-effects to pass over it."
        )


def _on_effects(effect: AskEffect | None, *, declared: bool | None) -> str:
    apart = "Steps with an ask and steps without are estimated apart"
    if declared:
        return f"{apart}, as --ask-effects says."
    if effect is None:
        return (
            "An ask is taken to change neither rewards nor moves. The log has too few like steps "
            "with and without one to test that. If it does, pass --ask-effects."
        )
    if not effect.is_clear:
        return (
            f"The data do not show that an ask changes rewards or moves (p = {effect.p_value:.2g}),"
            " so it is taken only to inform. If you know better, pass --ask-effects."
        )
    if declared is None:
        return (
            f"{apart}, since {effect}. Asks that depended on something outside the state would "
            "look the same, and bias the estimate."
        )
    return f"An ask is taken only to inform, as --no-ask-effects says, although {effect}."


def _on_freshness(p_value: float | None, *, persistent: bool) -> str:
    if p_value is None:
        return (
            "Advice is taken to be fresh: without episode and step, or successive asks, that "
            "cannot be tested."
        )
    finding = "reject" if persistent else "do not reject"
    kind = "persistent" if persistent else "fresh"
    return f"The data {finding} fresh advice (p = {p_value:.2g}), so it is estimated as {kind}."


def _on_fit(log: Log, audit: Audit) -> Iterator[str]:
    """Yield a note on each thing that the fit assumed or forbade."""
    if not log.sequenced:
        yield "Without episodes, the start is the share of rows in each state."
    rows = audit.rows
    yield (
        f"The least observed cell has {rows.min():,.0f} rows, and "
        f"{np.count_nonzero(rows < _FEW_ROWS):,} of {len(rows):,} have under {_FEW_ROWS}."
    )
    yield from audit.notes

    def named(states: BoolArray) -> str:
        return listing(Labels(np.flatnonzero(states), log.counts.states).tolist())

    options = audit.options
    if options.never_ask is not None:
        yield f"Nobody asked in {named(options.never_ask)}, so asking is forbidden there."
    if options.must_ask is not None:
        yield f"Every step in {named(options.must_ask)} was an ask, so asking is required there."
