"""Working out the job from past cases and a table of costs: its labels, actions and humans."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.indexing import repeated
from toc_opt.support.arrays import FloatArray
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.triage.cases import Job
from toc_opt.triage.columns import (
    ADVICE,
    FEATURE,
    P_VALUES,
    PREDICTED,
    SCORE,
    WEIGHT,
    is_number,
    matched,
    spelling,
    spelt_as,
)
from toc_opt.triage.own_types import TEXT, type_of
from toc_opt.triage.sheet import Sheet

MOST_LABELS = 200
"""Also the most actions. The model of advice has a weight for each pair of label and word."""

_COSTS = Schema("costs", ("truth", "action"), ("cost",), others=True)
_NO_AND_YES = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"))

_CELLS_JUDGED = 1000
"""So many of a feature's distinct cells decide whether it holds numbers."""


def read_job(
    sheet: Sheet, *, costs: Any, features: Sequence[str], stake: str | None, grouped: bool
) -> Job:
    """Return the job that some past cases define. The sheet learns the names of its scores."""
    humans = sheet.names_after(ADVICE)
    advice_columns = [ADVICE + human for human in humans]
    _check_columns(sheet, advice_columns, features, grouped=grouped)
    others = [name for name in features if name != stake]
    predicted = [PREDICTED] if PREDICTED in sheet else []
    texts = ["truth", *advice_columns, *predicted, *(FEATURE + name for name in others)]
    table = sheet.read(texts=texts)
    if len(table) == 0:
        raise InputError(f"{sheet.name}: the table has no rows")
    scored: tuple[str, ...] = ()
    if predicted:
        labels = _predicted_labels(sheet, table)
    else:
        labels, scored = _labels(sheet, table.labels["truth"])
    actions, cost = _actions_and_costs(costs, labels)
    advice = Labels.of(word for name in advice_columns for word in table.labels[name].names if word)
    categories = _declared_categories(sheet, others)
    groups = [name for name in others if grouped and sheet.is_same(FEATURE + name, "group")]
    words = [name for name in others if not _is_numeric(table.labels[FEATURE + name])]
    categorical = tuple(name for name in others if name in {*categories, *groups, *words})
    numeric = tuple(name for name in features if name not in categorical)
    remembered = needed_columns(scored, numeric + categorical, grouped=grouped) + advice_columns
    remembered += [name for name in ("id", WEIGHT) if name in sheet]
    return Job(
        labels=labels,
        actions=actions,
        cost=cost,
        humans=humans,
        words=_vocabulary(advice, labels, actions),
        scored=scored,
        numeric=numeric,
        categorical=categorical,
        headings={name: sheet.heading(name) for name in remembered},
        stake=stake,
        types=_own_types(sheet, ["truth", *(FEATURE + name for name in categorical)]),
        categories=categories,
    )


def _declared_categories(sheet: Sheet, features: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the values of each feature that has pandas' categorical type."""
    categories = {}
    for name in features:
        own_type = getattr(sheet.own_cells(FEATURE + name), "dtype", None)
        if own_type is not None and str(own_type) == "category":
            categories[name] = tuple(filter(None, Labels.of(own_type.categories).names))
    return categories


def _own_types(sheet: Sheet, names: Sequence[str]) -> dict[str, str]:
    types = {name: type_of(sheet.own_cells(name)) for name in names}
    return {name: own_type for name, own_type in types.items() if own_type != TEXT}


def needed_columns(scored: Sequence[str], features: Sequence[str], *, grouped: bool) -> list[str]:
    """Return the names of the columns without which a case cannot be decided."""
    names = [SCORE + name for name in scored] or ["score", PREDICTED]
    names += [FEATURE + name for name in features]
    if grouped:
        names.append("group")
    return names


def _check_columns(
    sheet: Sheet, advice_columns: Sequence[str], features: Sequence[str], *, grouped: bool
) -> None:
    def absent(name: str) -> InputError:
        return sheet.no_column(name, f"; name yours with --column {name}=HEADING")

    if "truth" not in sheet:
        raise absent("truth")
    if not advice_columns:
        raise absent("advice")
    if grouped and "group" not in sheet:
        raise absent("group")
    if PREDICTED in sheet and "score" not in sheet:
        raise absent("score")
    answers = {sheet.places[name] for name in ("truth", *advice_columns)}
    for name in features:
        if sheet.places[FEATURE + name] in answers:
            raise InputError(f"{name!r} cannot be a feature: it is not known before asking")


def _is_numeric(column: Labels) -> bool:
    """Most of the distinct cells decide, so that a stray word among numbers is refused."""
    cells = [cell for cell in column.names[:_CELLS_JUDGED] if cell]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _vocabulary(
    advice: Labels, labels: tuple[str, ...], actions: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the labels if all advice is among them, else the actions if it is, and else both."""
    for words in (labels, actions):
        if (matched(advice, words) >= 0).all():
            return words
    return tuple(dict.fromkeys(labels + actions))


def _predicted_labels(sheet: Sheet, table: Table) -> tuple[str, ...]:
    """Return the labels that are ever true or predicted, each in its first spelling."""
    truths = [word for word in table.labels["truth"].used() if word]
    predicted = [word for word in table.labels[PREDICTED].used() if word]
    first_spellings: dict[str, str] = {}
    for word in truths + predicted:
        first_spellings.setdefault(spelling(word), word)
    _check_label_count(sheet, len(first_spellings))
    if set(map(spelling, truths)).isdisjoint(map(spelling, predicted)):
        raise InputError(
            f"{sheet.name}: {sheet.heading(PREDICTED)} is {listing(predicted)}, but the truth is "
            f"{listing(truths)}; spell them alike"
        )
    return tuple(sorted(first_spellings.values()))


def _check_label_count(sheet: Sheet, count: int) -> None:
    if count > MOST_LABELS:
        raise InputError(f"{sheet.name}: {count:,} labels are over the limit of {MOST_LABELS}")


def _labels(sheet: Sheet, truth: Labels) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the labels, as the truth spells them, and those that have scores."""
    truths = [word for word in truth.used() if word]
    scored = _scored_labels(sheet, truths)
    positions = matched(Labels.of(truths), scored)
    labels = list(scored)
    # In reverse, so that of several spellings the first stays.
    for word, position in zip(truths[::-1], positions[::-1], strict=True):
        spelt_otherwise = position >= 0 and scored[position] not in truths
        if spelt_otherwise and not is_number(word):
            labels[position] = word
            sheet.places[SCORE + word] = sheet.places[SCORE + scored[position]]
    if len(labels) > 1:
        return tuple(labels), tuple(labels)
    (positive,) = labels
    others = [word for word, position in zip(truths, positions, strict=True) if position < 0]
    if not others:
        raise InputError(f"{sheet.name}: the truth is never other than {positive!r}")
    if len(others) == len(truths):
        raise InputError(
            f"{sheet.name}: the scores are for {positive!r}, but the truth is {listing(others)}; "
            f"name their label with --column p_LABEL={sheet.heading(SCORE + scored[0])}"
        )
    return (_commonest(others, truth), positive), (positive,)


def _scored_labels(sheet: Sheet, truths: Sequence[str]) -> tuple[str, ...]:
    """Return the labels that head a score. A column "score" is for the truth's word for yes."""
    spellings = set(map(spelling, truths))
    strays = set(P_VALUES) - spellings
    scored = tuple(name for name in sheet.names_after(SCORE) if spelling(name) not in strays)
    _check_label_count(sheet, len(scored))
    if "score" in sheet and spellings.isdisjoint(map(spelling, scored)):
        for no, yes in _NO_AND_YES:
            if spellings <= {spelling(no), spelling(yes)}:
                sheet.places[SCORE + yes] = sheet.places["score"]
                return (yes,)
    if scored:
        return scored
    hint = "; name each label's scores with --column p_LABEL=HEADING"
    if "score" in sheet:
        hint += f", or the label that the score is of with --column {PREDICTED}=HEADING"
    raise sheet.no_column("p_LABEL", hint)


def _commonest(words: Sequence[str], column: Labels) -> str:
    """Return the word that a column holds most often. A whole number loses any ``.0``."""
    counts = np.bincount(column.codes)
    commonest = max(words, key=lambda word: counts[column.names.index(word)])
    return commonest.removesuffix(".0") if is_number(commonest) else commonest


def _actions_and_costs(source: Any, labels: tuple[str, ...]) -> tuple[tuple[str, ...], FloatArray]:
    """Return the actions and their costs. With no table, each error costs one."""
    if source is None:
        return labels, 1 - np.eye(len(labels))
    table = read_table(source, _COSTS)
    truth = matched(table.labels["truth"], labels)
    if (truth < 0).any():
        word = table.labels["truth"].at(int(truth.argmin()))
        raise InputError(f"{table.name}: {unknown('truth', word, labels)}")
    actions = spelt_as(table.labels["action"], labels).used()
    if not 2 <= len(actions) <= MOST_LABELS:
        raise InputError(f"{table.name}: {len(actions):,} actions; expected 2 to {MOST_LABELS}")
    action = matched(table.labels["action"], actions)
    table.refuse(repeated(truth * len(actions) + action), "a duplicate")
    cost = np.full((len(labels), len(actions)), np.nan)
    cost[truth, action] = table.numbers["cost"]
    absent = np.argwhere(np.isnan(cost))
    if len(absent):
        row, column = absent[0]
        raise InputError(
            f"{table.name}: no row for truth {labels[row]!r}, action {actions[column]!r}"
        )
    return actions, cost
