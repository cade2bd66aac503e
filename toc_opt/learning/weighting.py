"""Which rows of a log tell about the problem that is wanted, and how much each one counts."""

from dataclasses import replace

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, listing, unknown
from toc_opt.support.arrays import BoolArray, FloatArray, ratio
from toc_opt.tables.labels import label_among
from toc_opt.tables.table import Labels, Table


def one_human(table: Table, human: str | None, *, pool: bool) -> tuple[str, BoolArray]:
    """Return the name of the human to estimate, and which rows asked somebody else.

    Parameters
    ----------
    table : Table
        The log.
    human, pool
        As `human` and `pool_humans` of `estimate`.
    """
    if human is not None and pool:
        raise InputError("--human picks one human and --pool-humans takes all; give one of them")
    if human is not None and "human" not in table:
        raise InputError(f"{table.name}: --human needs a column 'human', for who was asked")
    no_rows = np.zeros(len(table), dtype=bool)
    if pool or "human" not in table:
        return SOLE_HUMAN, no_rows
    asked = ~table.labels["advice"].blank()
    names = table.labels["human"][asked].used()
    names_nobody = human is None and names == ("",)
    if not names or names_nobody:
        return SOLE_HUMAN, no_rows
    table.refuse(
        asked & table.labels["human"].blank(),
        "there is advice but no human (fill it in, or pass --pool-humans)",
    )
    if human is None and len(names) > 1:
        raise InputError(
            f"{table.name}: advice comes from {len(names):,} humans, {listing(names)}, and an "
            "estimated problem has one. Pick one with --human NAME. Or, if you cannot choose who "
            "answers, pass --pool-humans to treat them as one, mixed as in the log."
        )
    name = names[0] if human is None else label_among(human, names)
    if name not in names:
        raise InputError(f"{table.name}: {unknown('human', name, names)}")
    return name, asked & (table.labels["human"].positions((name,)) < 0)


def action_weights(table: Table) -> FloatArray | None:
    """Return the inverse of each row's logged `probability`, if the log `table` has them."""
    logged = table.numbers.get("probability")
    if logged is None:
        return None
    table.refuse((logged <= 0) | (logged > 1), "is outside (0, 1]", "probability")
    return 1 / logged


def handover_weights(
    table: Table, others: BoolArray, *, randomised: bool
) -> tuple[FloatArray, BoolArray]:
    """Return each row's weight where asking hands over control, and the rows that override.

    Parameters
    ----------
    table : Table
        The log.
    others : ndarray of shape (rows,)
        The rows that asked another human.
    randomised : bool
        Whether any overrides were made at random.
    """
    advice = table.labels["advice"]
    action = table.labels["action"]
    asked = ~advice.blank()
    overrides = asked & ~others & (advice.positions(action.names) != action.codes)
    weight = _ask_weights(table, asked, others)
    logged = action_weights(table)
    if not overrides.any():
        return weight if logged is None else weight * logged, overrides
    if logged is None and not randomised:
        raise InputError(
            f"{table.name}: --obey is for logs in which the human's word was final, and "
            f"{np.count_nonzero(overrides):,} rows do not follow the advice, such as the row "
            f"{table.describe(int(overrides.argmax()))}. If they were chosen at random, pass "
            "--randomised, or log each action's probability."
        )
    pair = table.labels["state"].codes * np.int64(len(advice.names)) + advice.codes
    pair = np.unique(pair, return_inverse=True)[1]
    heard = np.bincount(pair, weight * ~others)[pair]
    followed = np.bincount(pair, weight * ~(others | overrides))[pair]
    table.refuse(overrides & (followed == 0), "the advice was never followed in this state, as")
    # The rows that follow a piece of advice stand for those that override it.
    return weight * (ratio(heard, followed) if logged is None else logged), overrides


def _ask_weights(table: Table, asked: BoolArray, others: BoolArray) -> FloatArray:
    """Return the inverse of the chance that each row was an ask, or that it was none."""
    chance = table.numbers.get("ask_probability")
    if chance is None:
        return np.ones(len(table))
    if others.any():
        raise InputError(
            f"{table.name}: ask_probability does not tell the chance of asking one human of "
            "several; pass --pool-humans, or leave it out if asking depended only on the state"
        )
    table.refuse((chance < 0) | (chance > 1), "is outside [0, 1]", "ask_probability")
    taken = np.where(asked, chance, 1 - chance)
    state = table.labels["state"].codes
    table.refuse(taken == 0, "rules out what happened", "ask_probability")
    mixed = (np.bincount(state, asked) > 0) & (np.bincount(state, ~asked) > 0)
    table.refuse(
        (taken == 1) & mixed[state],
        "leaves no chance of the other choice, which other rows of that state took (make what "
        "settled the choice a part of the state),",
        "ask_probability",
    )
    return np.asarray(1 / taken)


def blanked(table: Table, column: str, rows: BoolArray) -> Table:
    """Return `table` with the given `rows` of a label `column` made blank."""
    if not rows.any():
        return table
    names = ("", *filter(None, table.labels[column].names))
    emptied = Labels(table.labels[column].positions(names) * ~rows, names)
    return replace(table, labels={**table.labels, column: emptied})
