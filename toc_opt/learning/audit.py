"""What a log can tell, and the refusal where it cannot tell enough."""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.errors import InputError
from toc_opt.learning.counts import UNSEEN_ALONE, Counts
from toc_opt.learning.fitting import NOT_ASKED, ProblemFitter
from toc_opt.learning.handover import HandoverFitter
from toc_opt.learning.log import Log
from toc_opt.problems.options import Options
from toc_opt.support.arrays import FloatArray, ratio
from toc_opt.tables.table import Labels

OVERRIDES_PER_CELL = 100
"""Enough to know a cell's mean reward within a fifth of its standard deviation, at 95%."""

_CELLS_LISTED = 20


class UnidentifiedError(InputError):
    """The log does not identify some cells.

    `cells` lists them all as (state, advice, action). The advice is blank for acting alone.
    """

    def __init__(self, message: str, cells: list[tuple[str, str, str]]) -> None:
        super().__init__(message)
        self.cells = cells


def fitter_for(log: Log, persistent: bool = False) -> ProblemFitter:
    """Return the fitter over the pairs in the log, and one for each state where nobody asked.

    Parameters
    ----------
    log : Log
    persistent : bool
        Whether advice depends on the step before.
    """
    counts = log.counts
    heard = np.zeros((len(counts.states), len(counts.advice_labels) + 1), dtype=bool)
    heard[counts.state, counts.advice] = True
    heard[:, -1] = ~heard[:, :-1].any(axis=1)
    if heard[:, -1].any():
        counts = replace(counts, advice_labels=(*counts.advice_labels, NOT_ASKED))
    state, advice = np.nonzero(heard)
    return ProblemFitter(
        counts=counts, pair_state=state, pair_advice=advice, persistent=persistent, human=log.human
    )


def identified(fitter: ProblemFitter, experiments: bool) -> FloatArray:
    """Return how much of each (pair, action) the log identifies, from 0 to 1.

    Experiments identify every cell they reach. Otherwise an action's outcome is known only for
    the share of cases in which it was taken, which is all of them only if it always was
    (Eqs. 12-13).

    Parameters
    ----------
    fitter : ProblemFitter
    experiments : bool
        Whether overrides were made at random, or with logged probabilities.
    """
    count = fitter.per_cell(fitter.counts.count)
    return np.asarray(
        1.0 * (count > 0) if experiments else ratio(count, count.sum(axis=1, keepdims=True))
    )


@dataclass(frozen=True, eq=False)
class Audit:
    """How to fit a log, the rules that keep a policy to what it shows, and each cell's rows."""

    fitter: ProblemFitter
    rules: Options
    rows: FloatArray
    notes: list[str]


def audit_overriding(log: Log, persistent: bool, forbid_unseen: bool) -> Audit:
    """Audit a log for the problem in which the agent may act against advice."""
    fitter = fitter_for(log, persistent)
    counts, lacking = fitter.counts, identified(fitter, log.experiments) < 1
    forbidden = np.zeros((len(counts.states), len(counts.actions)), dtype=bool)
    np.logical_or.at(forbidden, fitter.pair_state, lacking)
    can_forbid = not forbidden.all(axis=1).any()
    if lacking.any() and not (forbid_unseen and can_forbid):
        raise _refusal(fitter, lacking, log.experiments, can_forbid)
    silent = fitter.lookup[: len(counts.states), -1] >= 0
    rules = Options(
        forbidden=forbidden if lacking.any() else None, never_ask=silent if silent.any() else None
    )
    note = (
        "Actions not identified for all advice are forbidden: "
        f"{np.count_nonzero(forbidden):,} of {forbidden.size:,} by state."
    )
    rows = fitter.per_cell(counts.count)[~forbidden[fitter.pair_state]]
    return Audit(fitter, rules, rows, [note] * bool(lacking.any()))


def audit_handover(log: Log, forbid_unseen: bool) -> Audit:
    """Audit a log for the problem in which asking hands over control."""
    fitter, counts = HandoverFitter.of(log.counts, log.human), log.counts
    unseen = fitter.rows_alone == 0
    if unseen.all():
        raise InputError(
            "every step of the log is an ask, so it cannot tell what acting alone would do. "
            "Collect steps without an ask, with each action in each state."
        )
    possible = (fitter.rows_alone.any(axis=1) | ~fitter.silent).all()
    if unseen.any() and not (forbid_unseen and possible):
        state, action = np.nonzero(unseen)
        cells = [
            (counts.states[s], "", counts.actions[a]) for s, a in zip(state, action, strict=True)
        ]
        lines = [
            f"the log never takes {len(cells):,} of {unseen.size:,} actions without an ask:",
            *_listed(cells, "state {0!r}, action {2!r}"),
            f"Collect about {OVERRIDES_PER_CELL} such steps for each.",
            "Or pass --forbid-unseen, and a policy will leave those actions to the human."
            * bool(possible),
        ]
        raise UnidentifiedError("\n".join(filter(None, lines)), cells)
    rows = np.append(fitter.rows_asked, fitter.rows_alone)
    notes = [
        "Asking hands over control. The estimate holds if asking, and the action taken alone, "
        "depended only on the state, or as their logged probabilities say.",
        f"The limit {UNSEEN_ALONE!r} rules out acting alone in ways that the log never did: "
        f"{np.count_nonzero(unseen):,} of {unseen.size:,} actions by state." * bool(unseen.any()),
    ]
    return Audit(fitter, fitter.rules(), rows[rows > 0], notes)


def _listed(cells: list[tuple[str, str, str]], form: str) -> list[str]:
    more = [f"  and {len(cells) - _CELLS_LISTED:,} more"] * (len(cells) > _CELLS_LISTED)
    return ["  " + form.format(*cell) for cell in cells[:_CELLS_LISTED]] + more


def _advice_to_obey(counts: Counts, experiments: bool) -> list[str]:
    """Return the sentence that points to --obey, if that could serve this log."""
    asked = counts.advice >= 0
    named = Labels(counts.advice[asked], counts.advice_labels).positions(counts.actions)
    final = (named == counts.action[asked]).all()
    if not final and not (experiments and (named >= 0).all()):
        return []
    return [
        "The human's word was always final in this log. " * bool(final)
        + "To plan when to ask a human who is then obeyed, pass --obey. That needs no overrides"
        + (
            "."
            if counts.count[~asked].any()
            else ", but it needs steps without an ask, and this log has none."
        )
    ]


def _refusal(
    fitter: ProblemFitter, lacking: np.ndarray, experiments: bool, can_forbid: bool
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
    lines += _listed(cells, "state {!r}, advice {!r}, action {!r}")
    lines += _advice_to_obey(counts, experiments)
    if not experiments and (fitter.per_cell(counts.count) * lacking).any():
        lines.append(
            "The log has overrides, but if they depended on what the human saw, they bias "
            "both their own cells and "
            "the followed ones. If they were made at random, pass --randomised, or log each "
            "action's probability."
        )
    lines.append(
        "To plan when to override, collect about "
        f"{OVERRIDES_PER_CELL * (overrides or len(cells)):,} randomised overrides, "
        f"{OVERRIDES_PER_CELL} for each cell, to know each mean reward within a fifth of its "
        "standard deviation."
    )
    if can_forbid:
        lines.append("Or forbid those actions in those states, with --forbid-unseen.")
    lines.append(
        "For worst and best cases, pass --bounds LOW HIGH, the range of one step's reward."
    )
    return UnidentifiedError("\n".join(lines), cells)
