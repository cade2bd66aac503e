"""What a log can tell, and the refusal where it cannot tell enough."""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError
from toc_opt.learning.counts import Counts
from toc_opt.learning.fitting import NOT_ASKED, ProblemFitter
from toc_opt.learning.handover import HandoverFitter
from toc_opt.learning.log import Log
from toc_opt.problems.estimates import UNSEEN_ALONE
from toc_opt.problems.options import Options
from toc_opt.support.arrays import BoolArray, FloatArray, ratio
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


def fitter_for(log: Log, *, persistent: bool = False) -> ProblemFitter:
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
    heard[:, -1] = ~heard[:, :-1].any(axis=1)  # the last column is for states with no advice
    if heard[:, -1].any():
        counts = replace(counts, advice_labels=(*counts.advice_labels, NOT_ASKED))
    state, advice = np.nonzero(heard)
    return ProblemFitter(
        counts=counts, pair_state=state, pair_advice=advice, persistent=persistent, human=log.human
    )


def identified(fitter: ProblemFitter, *, experiments: bool) -> FloatArray:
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
    if experiments:
        return np.asarray(count > 0, dtype=float)
    return ratio(count, count.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Audit:
    """How to fit a log, the options that keep a policy to what it shows, and each cell's rows."""

    fitter: ProblemFitter
    options: Options
    rows: FloatArray
    notes: list[str]


def audit_overriding(log: Log, *, persistent: bool, forbid_unseen: bool) -> Audit:
    """Audit a log for the problem in which the agent may act against advice."""
    fitter = fitter_for(log, persistent=persistent)
    counts = fitter.counts
    lacking = identified(fitter, experiments=log.experiments) < 1
    forbidden = np.zeros((len(counts.states), len(counts.actions)), dtype=bool)
    np.logical_or.at(forbidden, fitter.pair_state, lacking)
    can_forbid = not forbidden.all(axis=1).any()
    notes = []
    if lacking.any():
        if not (forbid_unseen and can_forbid):
            raise _too_few_overrides(
                fitter, lacking, experiments=log.experiments, can_forbid=can_forbid
            )
        notes.append(
            "Actions not identified for all advice are forbidden: "
            f"{np.count_nonzero(forbidden):,} of {forbidden.size:,} by state."
        )
    options = Options(
        forbidden=forbidden if lacking.any() else None,
        never_ask=fitter.silent if fitter.silent.any() else None,
    )
    rows = fitter.per_cell(counts.count)[~forbidden[fitter.pair_state]]
    return Audit(fitter, options, rows, notes)


def audit_with_effects(log: Log, *, forbid_unseen: bool) -> Audit:
    """Audit a log for the problem in which the agent may override, and an ask has its own effects.

    The steps with an ask then tell nothing of acting alone, nor the other way round.
    """
    fitter = replace(fitter_for(log), ask_effects=True)
    counts = fitter.counts
    silent = fitter.silent
    unseen = fitter.rows_alone == 0
    _refuse_if_all_asks(unseen)
    lacking = (identified(fitter, experiments=log.experiments) < 1) & ~silent[
        fitter.pair_state, None
    ]
    after_ask = np.zeros_like(unseen)
    np.logical_or.at(after_ask, fitter.pair_state, lacking)
    forbidden = np.stack([unseen, after_ask | silent[:, None]], axis=1)
    can_forbid = not forbidden.all(axis=(1, 2)).any()
    notes = []
    if lacking.any() or unseen.any():
        if lacking.any() and not (forbid_unseen and can_forbid):
            raise _too_few_overrides(
                fitter, lacking, experiments=log.experiments, can_forbid=can_forbid
            )
        if not (forbid_unseen and can_forbid):
            raise _too_few_alone(counts, unseen, can_forbid=can_forbid)
        notes.append(
            f"Actions that are not identified are forbidden: {np.count_nonzero(unseen):,} of "
            f"{unseen.size:,} by state alone, and {np.count_nonzero(after_ask):,} after an ask."
        )
    options = Options(
        forbidden=forbidden if forbidden.any() else None,
        never_ask=silent if silent.any() else None,
    )
    rows_asked = fitter.per_cell(counts.count)[~forbidden[fitter.pair_state, NOBODY + 1]]
    return Audit(fitter, options, np.append(rows_asked, fitter.rows_alone[~unseen]), notes)


def audit_handover(log: Log, *, ask_effects: bool, forbid_unseen: bool) -> Audit:
    """Audit a log for the problem in which asking hands over control."""
    fitter = HandoverFitter.of(log.counts, log.human, ask_effects=ask_effects)
    unseen = fitter.rows_alone == 0
    _refuse_if_all_asks(unseen)
    notes = [
        "Asking hands over control. The estimate holds if asking, and the action taken alone, "
        "depended only on the state, or as their logged probabilities say."
    ]
    if unseen.any():
        can_forbid = bool((fitter.rows_alone.any(axis=1) | ~fitter.silent).all())
        if not (forbid_unseen and can_forbid):
            raise _too_few_alone(log.counts, unseen, can_forbid=can_forbid)
        notes.append(
            f"The limit {UNSEEN_ALONE!r} rules out acting alone in ways that the log never did: "
            f"{np.count_nonzero(unseen):,} of {unseen.size:,} actions by state."
        )
    rows = np.append(fitter.rows_asked, fitter.rows_alone)
    return Audit(fitter, fitter.options(), rows[rows > 0], notes)


def _refuse_if_all_asks(unseen_alone: BoolArray) -> None:
    if unseen_alone.all():
        raise InputError(
            "every step of the log is an ask, so it cannot tell what acting alone would do. "
            "Collect steps without an ask, with each action in each state."
        )


def _listed(cells: list[tuple[str, str, str]], form: str) -> list[str]:
    lines = ["  " + form.format(*cell) for cell in cells[:_CELLS_LISTED]]
    if len(cells) > _CELLS_LISTED:
        lines.append(f"  and {len(cells) - _CELLS_LISTED:,} more")
    return lines


def _too_few_alone(counts: Counts, unseen: BoolArray, *, can_forbid: bool) -> UnidentifiedError:
    cells = [(counts.states[state], "", counts.actions[act]) for state, act in np.argwhere(unseen)]
    lines = [
        f"the log never takes {len(cells):,} of {unseen.size:,} actions without an ask:",
        *_listed(cells, "state {0!r}, action {2!r}"),
        f"Collect about {OVERRIDES_PER_CELL} such steps for each.",
    ]
    if can_forbid:
        lines.append("Or pass --forbid-unseen, and a policy will leave those actions to the human.")
    return UnidentifiedError("\n".join(lines), cells)


def _too_few_overrides(
    fitter: ProblemFitter, lacking: BoolArray, *, experiments: bool, can_forbid: bool
) -> UnidentifiedError:
    counts = fitter.counts
    pair, action = np.nonzero(lacking)
    states = Labels(fitter.pair_state[pair], counts.states).tolist()
    advice = Labels(fitter.pair_advice[pair], counts.advice_labels).tolist()
    actions = Labels(action, counts.actions).tolist()
    cells = list(zip(states, advice, actions, strict=True))
    overrides = sum(advised != taken for _, advised, taken in cells)
    lines = [f"the log does not identify {len(cells):,} of {lacking.size:,} cells:"]
    lines += _listed(cells, "state {!r}, advice {!r}, action {!r}")
    lines += _hint_to_obey(counts, experiments=experiments)
    has_doubtful_rows = not experiments and (fitter.per_cell(counts.count) * lacking).any()
    if has_doubtful_rows:
        lines.append(
            "The log has overrides, but if they depended on what the human saw, they bias both "
            "their own cells and the followed ones. If they were made at random, pass "
            "--randomised, or log each action's probability."
        )
    lines.append(
        "To plan when to override, collect about "
        f"{OVERRIDES_PER_CELL * (overrides or len(cells)):,} randomised overrides, "
        f"{OVERRIDES_PER_CELL} for each cell, to know each mean reward within a fifth of its "
        "standard deviation."
    )
    if can_forbid:
        lines.append("Or forbid those actions in those states, with --forbid-unseen.")
    if not fitter.ask_effects:
        lines.append(
            "For worst and best cases, pass --bounds LOW HIGH, the range of one step's reward."
        )
    return UnidentifiedError("\n".join(lines), cells)


def _hint_to_obey(counts: Counts, *, experiments: bool) -> list[str]:
    """Return the sentence that points to --obey, if that could serve this log."""
    asked = counts.advice >= 0
    advised_action = Labels(counts.advice[asked], counts.advice_labels).positions(counts.actions)
    always_obeyed = (advised_action == counts.action[asked]).all()
    can_set_overrides_aside = experiments and (advised_action >= 0).all()
    if not always_obeyed and not can_set_overrides_aside:
        return []
    hint = "To plan when to ask a human who is then obeyed, pass --obey. That needs no overrides"
    if always_obeyed:
        hint = f"The human's word was always final in this log. {hint}"
    if counts.count[~asked].any():
        return [f"{hint}."]
    return [f"{hint}, but it needs steps without an ask, and this log has none."]
