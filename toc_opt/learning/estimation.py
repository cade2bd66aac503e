"""Estimating a problem from a log, after an audit of what the log can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.learning.audit import (
    audit_handover,
    audit_overriding,
)
from toc_opt.learning.freshness import freshness
from toc_opt.learning.log import read_log
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number
from toc_opt.tables.table import Labels

_REJECT_FRESH_BELOW = 1e-3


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
    """

    problem: Problem
    rows: int
    fresh_p_value: float | None
    notes: tuple[str, ...]


def estimate(
    source: Any,
    discount: float,
    *,
    randomised: bool = False,
    obey: bool = False,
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
    audit = (
        audit_handover(log, forbid_unseen)
        if obey
        else audit_overriding(log, persistent, forbid_unseen)
    )
    counts, rules, rows = audit.fitter.counts, audit.rules, audit.rows
    notes = [
        *log.notes,
        "Advice is taken to be fresh: without episode and step, or successive asks, that "
        "cannot be tested."
        if p_value is None
        else f"The data {'reject' if persistent else 'do not reject'} fresh advice (p = "
        f"{p_value:.2g}), so it is estimated as {'persistent' if persistent else 'fresh'}.",
        "Without episodes, the start is the share of rows in each state." * (not log.sequenced),
        f"The least observed cell has {rows.min():,.0f} rows, and "
        f"{np.count_nonzero(rows < 30):,} of {len(rows):,} have under 30.",
        *audit.notes,
    ]
    for states, sentence in (
        (rules.never_ask, "Nobody asked in {}, so asking is forbidden there."),
        (rules.must_ask, "Every step in {} was an ask, so asking is required there."),
    ):
        if states is not None:
            names = Labels(np.flatnonzero(states), counts.states).tolist()
            notes.append(sentence.format(listing(names)))
    return EstimatedProblem(
        problem=replace(audit.fitter.problem(discount, rules, name), counts=counts.to_table()),
        rows=int(counts.count.sum()),
        fresh_p_value=p_value,
        notes=tuple(filter(None, notes)),
    )
