"""Estimating a problem from a log, after an audit of what the log can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError, listing
from toc_opt.learning.fitting import NOT_ASKED, Fitter, freshness
from toc_opt.learning.log import Log, read_log
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import Rules, checked_number
from toc_opt.tables.table import Labels

OVERRIDES_PER_CELL = 100
"""Enough to know a cell's mean reward within a fifth of its standard deviation, at 95%."""

_REJECT_FRESH_BELOW = 1e-3
_CELLS_LISTED = 20


class UnidentifiedError(InputError):
    """The log does not identify some cells. `cells` lists them all as (state, advice, action)."""

    def __init__(self, message: str, cells: list[tuple[str, str, str]]) -> None:
        super().__init__(message)
        self.cells = cells


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimated problem, which keeps its counts, and what was decided on the way."""

    problem: Problem
    rows: int
    fresh_p_value: float | None
    notes: tuple[str, ...]


def fitter_for(log: Log, persistent: bool = False) -> Fitter:
    """Return the fitter over the pairs in the log, and one for each state where nobody asked."""
    counts = log.counts
    heard = np.zeros((len(counts.states), len(counts.advice_labels) + 1), dtype=bool)
    heard[counts.state, counts.advice] = True
    heard[:, -1] = ~heard[:, :-1].any(axis=1)
    if heard[:, -1].any():
        counts = replace(counts, advice_labels=(*counts.advice_labels, NOT_ASKED))
    state, advice = np.nonzero(heard)
    return Fitter(counts=counts, pair_state=state, pair_advice=advice, persistent=persistent)


def identified(fitter: Fitter, experiments: bool) -> FloatArray:
    """Return how much of each (pair, action) the log identifies, from 0 to 1.

    Experiments identify every cell they reach. Otherwise an action's outcome is known only for
    the share of cases in which it was taken, which is all of them only if it always was
    (Eqs. 12-13).
    """
    count = fitter.per_cell(fitter.counts.count)
    return np.asarray(
        1.0 * (count > 0) if experiments else count / count.sum(axis=1, keepdims=True)
    )


def estimate(
    source: Any,
    discount: float,
    *,
    randomised: bool = False,
    terminal: Sequence[Any] = (),
    columns: Mapping[str, str] | None = None,
    forbid_unseen: bool = False,
    name: str = "estimated",
) -> Estimate:
    """Estimate a problem from a CSV, Parquet or Excel file, or a data frame.

    Parameters
    ----------
    source
        Columns state, advice, action, reward and next_state, and optionally episode, step and
        probability (of the action taken). Advice is blank where nobody asked.
    randomised : bool
        State that each action was chosen at random, or from the state and advice alone.
    columns : mapping, optional
        Your heading for any column that has another name.
    forbid_unseen : bool
        Forbid an action in a state if it is not identified for all advice there.

    Raises
    ------
    UnidentifiedError
        If some cell is not identified. None is ever filled in.
    """
    discount = checked_number("discount", discount, 0, 1)
    log = read_log(source, terminal, columns)
    p_value = freshness(log.counts)
    fitter = fitter_for(log, persistent=p_value is not None and p_value < _REJECT_FRESH_BELOW)
    counts, experiments = fitter.counts, randomised or log.has_probabilities
    lacking = identified(fitter, experiments) < 1
    forbidden = np.zeros((len(counts.states), len(counts.actions)), dtype=bool)
    np.logical_or.at(forbidden, fitter.pair_state, lacking)
    can_forbid = not forbidden.all(axis=1).any()
    if lacking.any() and not (forbid_unseen and can_forbid):
        raise _refusal(fitter, lacking, experiments, can_forbid)
    silent = fitter.lookup[: len(counts.states), -1] >= 0
    rules = Rules(
        forbidden=forbidden if lacking.any() else None, never_ask=silent if silent.any() else None
    )
    problem = replace(fitter.problem(discount, rules, name), counts=counts.to_table())
    count = fitter.per_cell(counts.count)[~forbidden[fitter.pair_state]]
    notes = [
        *log.notes,
        (
            "Advice is taken to be fresh: without episode and step, or successive asks, that "
            "cannot be tested."
        )
        if p_value is None
        else (
            f"The data {'reject' if fitter.persistent else 'do not reject'} fresh advice (p = "
            f"{p_value:.2g}), so it is estimated as "
            f"{'persistent' if fitter.persistent else 'fresh'}."
        ),
        "Without episodes, the start is the share of rows in each state." * (not log.sequenced),
        f"The least observed cell has {count.min():,.0f} rows, and "
        f"{np.count_nonzero(count < 30):,} of {len(count):,} have under 30.",
        (
            "Actions not identified for all advice are forbidden: "
            f"{np.count_nonzero(forbidden):,} of {forbidden.size:,} by state."
        )
        * bool(lacking.any()),
        (
            f"Nobody asked in {listing(Labels(np.flatnonzero(silent), counts.states).tolist())}, "
            "so asking is forbidden there."
        )
        * bool(silent.any()),
    ]
    return Estimate(
        problem=problem,
        rows=int(counts.count.sum()),
        fresh_p_value=p_value,
        notes=tuple(filter(None, notes)),
    )


def _refusal(
    fitter: Fitter, lacking: np.ndarray, experiments: bool, can_forbid: bool
) -> UnidentifiedError:
    counts, (pair, action) = fitter.counts, np.nonzero(lacking)
    axes = (
        (fitter.pair_state[pair], counts.states),
        (fitter.pair_advice[pair], counts.advice_labels),
        (action, counts.actions),
    )
    state, advice, taken = (Labels(*axis).tolist() for axis in axes)
    cells = list(zip(state, advice, taken, strict=True))
    overrides = sum(h != x for _, h, x in cells)
    lines = [f"the log does not identify {len(cells):,} of {lacking.size:,} cells:"]
    lines += [
        "  state {!r}, advice {!r}, action {!r}".format(*cell) for cell in cells[:_CELLS_LISTED]
    ]
    if len(cells) > _CELLS_LISTED:
        lines.append(f"  and {len(cells) - _CELLS_LISTED:,} more")
    if not experiments and (fitter.per_cell(counts.count) * lacking).any():
        lines.append(
            "The log has overrides, but if they depended on what the human saw, they bias "
            "both their own cells and "
            "the followed ones. If they were made at random, pass --randomised, or log each "
            "action's probability."
        )
    lines.append(
        f"Collect about {OVERRIDES_PER_CELL * (overrides or len(cells)):,} randomised "
        f"overrides, {OVERRIDES_PER_CELL} for each "
        "cell, to know each mean reward within a fifth of its standard deviation."
    )
    if can_forbid:
        lines.append("Or forbid those actions in those states, with --forbid-unseen.")
    lines.append(
        "For worst and best cases, pass --bounds LOW HIGH, the range of one step's reward."
    )
    return UnidentifiedError("\n".join(lines), cells)
