"""Reading cases, past and new, and the costs of acting on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.indexing import repeated
from toc_opt.support.arrays import FloatArray, IntArray, normalised
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, label
from toc_opt.triage.columns import (
    ADVICE,
    FEATURE,
    SCORE,
    Sheet,
    is_number,
    matched,
    renaming,
    spelling,
)

MOST_LABELS = 200
_COSTS = Schema("costs", ("truth", "action"), ("cost",), others=True)
_NO_AND_YES = (("0", "1"), ("-1", "1"), ("no", "yes"), ("false", "true"), ("n", "y"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """What is being decided, and how its tables are laid out.

    Attributes
    ----------
    cost : ndarray of shape (labels, actions)
    words : tuple of str
        The advice that a human can give: labels, actions or both.
    scored : tuple of str
        The labels that have a column of scores: all of them, or one of two.
    numeric, categorical : tuple of str
        The headings of the features.
    headings : mapping
        The heading that each column had in the past cases.
    """

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    cost: FloatArray
    humans: tuple[str, ...]
    words: tuple[str, ...]
    scored: tuple[str, ...]
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    headings: Mapping[str, str]

    def heard(self, obey: bool) -> tuple[str, ...]:
        """Return the advice of a batch's problem. To be obeyed, it must name actions."""
        return self.actions if obey else self.words

    @cached_property
    def obeyed(self) -> IntArray:
        """The action that follows each word: the one it names, else the cheapest for its label."""
        return np.array(
            [
                self.actions.index(word)
                if word in self.actions
                else self.cost[self.labels.index(word)].argmin()
                for word in self.words
            ]
        )

    @cached_property
    def right(self) -> FloatArray:
        """One where a word is the right advice for a label, of shape (labels, words)."""
        named = np.array(self.labels)[:, None] == np.array(self.words)
        cheapest = self.cost[:, self.obeyed] == self.cost.min(axis=1, keepdims=True)
        return np.asarray(np.where(named.any(axis=0), named, cheapest), dtype=float)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cases:
    """Cases by position. Advice and truth are -1 where they are not known.

    Attributes
    ----------
    scores : ndarray of shape (cases, labels)
        Each row sums to one.
    advice : ndarray of shape (cases, humans)
    numbers : ndarray of shape (cases, numeric features)
    texts : mapping
        The columns "id" and "group", where present, and the categorical features.
    """

    scores: FloatArray
    advice: IntArray
    truth: IntArray
    numbers: FloatArray
    texts: Mapping[str, Labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Cases":
        return Cases(
            scores=self.scores[rows],
            advice=self.advice[rows],
            truth=self.truth[rows],
            numbers=self.numbers[rows],
            texts={name: column[rows] for name, column in self.texts.items()},
        )

    def at_most(self, count: int) -> "Cases":
        """Return the cases, or a fixed random sample of them if there are more than `count`."""
        if len(self) <= count:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))]


def read_past(
    source: Any,
    *,
    costs: Any,
    columns: Mapping[str, Any] | None,
    features: Sequence[str],
    grouped: bool,
) -> tuple[Job, Cases]:
    """Return the job that some past cases and costs define, and the cases."""
    features = [features] if isinstance(features, str) else [*dict.fromkeys(map(label, features))]
    sheet = Sheet(source, renaming(columns) | {FEATURE + name: name for name in features}, {})
    humans = sheet.after(ADVICE)
    for name, lacking in (("truth", "truth" not in sheet.places), ("advice", not humans)):
        if lacking:
            raise sheet.lacks(name, f"; name yours with --column {name}=HEADING")
    if grouped and "group" not in sheet.places:
        raise sheet.lacks("group", "; name yours with --column group=HEADING")
    answers = ["truth", *(ADVICE + human for human in humans)]
    for name in features:
        if sheet.places[FEATURE + name] in [sheet.places[answer] for answer in answers]:
            raise InputError(f"{name!r} cannot be a feature: it is not known before asking")
    texts = sheet.read([*answers, *(FEATURE + name for name in features)], ())
    if not len(texts):
        raise InputError(f"{sheet.name}: the table has no rows")
    labels, scored = _labels(sheet, texts.labels["truth"])
    actions, cost = _costs(costs, labels)
    heard = Labels.of(word for name in answers[1:] for word in texts.labels[name].names if word)
    vocabularies = (labels, actions, tuple(dict.fromkeys(labels + actions)))
    numeric = tuple(name for name in features if _is_numeric(texts.labels[FEATURE + name]))
    job = Job(
        labels=labels,
        actions=actions,
        cost=cost,
        humans=humans,
        words=next((x for x in vocabularies if (matched(heard, x) >= 0).all()), vocabularies[2]),
        scored=scored,
        numeric=numeric,
        categorical=tuple(name for name in features if name not in numeric),
        headings={},
    )
    kept = [*_needed(job, grouped), *answers[1:], *["id"] * ("id" in sheet.places)]
    job = replace(job, headings={name: sheet.heading(name) for name in kept})
    return job, _cases(sheet, job, grouped, ["truth"])


def read_new(
    source: Any, job: Job, columns: Mapping[str, Any] | None, grouped: bool
) -> tuple[Cases, str | None]:
    """Return new cases, and the heading of their ids. Any truth is left unread."""
    sheet = Sheet(source, renaming(columns), job.headings)
    if len(job.scored) == 1 and "score" in sheet.places:
        sheet.places.setdefault(SCORE + job.scored[0], sheet.places["score"])
    for prefix, known in ((SCORE, job.labels), (ADVICE, job.humans)):
        found = sheet.after(prefix)
        for name, at in zip(found, matched(Labels.of(found), known), strict=True):
            if at < 0 and prefix == ADVICE and len(known) == 1 and name == SOLE_HUMAN:
                at = 0
            if at >= 0:
                sheet.places.setdefault(prefix + known[at], sheet.places[prefix + name])
            elif prefix == ADVICE or job.headings[SCORE + job.scored[0]].lower().startswith(SCORE):
                error = unknown("label" if prefix == SCORE else "human", name, known)
                raise InputError(f"{sheet.name}: column {sheet.heading(prefix + name)!r}: {error}")
    for name in _needed(job, grouped):
        if name not in sheet.places:
            raise sheet.lacks(job.headings[name])
    return _cases(sheet, job, grouped, []), sheet.heading("id") if "id" in sheet.places else None


def _needed(job: Job, grouped: bool) -> list[str]:
    features = (FEATURE + name for name in job.numeric + job.categorical)
    return [*(SCORE + name for name in job.scored), *features, *["group"] * grouped]


def _is_numeric(column: Labels) -> bool:
    """Most of the distinct cells decide, so that a stray word among numbers is refused."""
    cells = [cell for cell in column.names[:1000] if cell]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _labels(sheet: Sheet, truth: Labels) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the labels, as the truth spells them, and those that have scores."""
    seen, scored = [word for word in truth.used() if word], sheet.after(SCORE)
    if not scored and "score" in sheet.places:
        for pair in _NO_AND_YES:
            if {*map(spelling, seen)} <= {*map(spelling, pair)}:
                scored, sheet.places[SCORE + pair[1]] = pair[1:], sheet.places["score"]
                break
    if not scored:
        raise sheet.lacks("p_LABEL", "; name each label's scores with --column p_LABEL=HEADING")
    if len(scored) > MOST_LABELS:
        raise InputError(
            f"{sheet.name}: {len(scored):,} labels are over the limit of {MOST_LABELS}"
        )
    labels = list(scored)
    places = matched(Labels.of(seen), scored)
    for word, at in list(zip(seen, places, strict=True))[::-1]:
        if at >= 0 and scored[at] not in seen and not is_number(word):
            labels[at], sheet.places[SCORE + word] = word, sheet.places[SCORE + scored[at]]
    if len(scored) > 1:
        return tuple(labels), tuple(labels)
    if not (others := [word for word, at in zip(seen, places, strict=True) if at < 0]):
        raise InputError(f"{sheet.name}: the truth is never other than {labels[0]!r}")
    if (places < 0).all():
        raise InputError(
            f"{sheet.name}: the scores are for {labels[0]!r}, but the truth is {listing(others)}; "
            f"name their label with --column p_LABEL={sheet.heading(SCORE + scored[0])}"
        )
    counts = np.bincount(truth.codes)
    other = max(others, key=lambda word: counts[truth.names.index(word)])
    return (other.removesuffix(".0") if is_number(other) else other, labels[0]), (labels[0],)


def _costs(source: Any, labels: tuple[str, ...]) -> tuple[tuple[str, ...], FloatArray]:
    """Return the actions and their costs. With no table, each error costs one."""
    if source is None:
        return labels, 1 - np.eye(len(labels))
    table = read_table(source, _COSTS)
    if ((truth := matched(table.labels["truth"], labels)) < 0).any():
        word = table.labels["truth"].at(int(truth.argmin()))
        raise InputError(f"{table.name}: {unknown('truth', word, labels)}")
    named = table.labels["action"].used()
    spelt = zip(named, matched(Labels.of(named), labels), strict=True)
    actions = tuple(dict.fromkeys(word if at < 0 else labels[at] for word, at in spelt))
    if not 2 <= len(actions) <= MOST_LABELS:
        raise InputError(f"{table.name}: {len(actions):,} actions; expected 2 to {MOST_LABELS}")
    action = matched(table.labels["action"], actions)
    table.refuse(repeated(truth * len(actions) + action), "a duplicate")
    cost = np.full((len(labels), len(actions)), np.nan)
    cost[truth, action] = table.numbers["cost"]
    for row, column in np.argwhere(np.isnan(cost)):
        raise InputError(
            f"{table.name}: no row for truth {labels[row]!r}, action {actions[column]!r}"
        )
    return actions, cost


def _cases(sheet: Sheet, job: Job, grouped: bool, more: list[str]) -> Cases:
    texts = [*(FEATURE + name for name in job.categorical), *["group"] * grouped]
    texts += ["id"] * ("id" in sheet.places)
    numbers = [FEATURE + name for name in job.numeric]
    advised = [ADVICE + human for human in job.humans if ADVICE + human in sheet.places]
    table = sheet.read([*texts, *advised, *more], [*(SCORE + x for x in job.scored), *numbers])

    def positions(name: str, known: Sequence[str]) -> IntArray:
        absent = np.full(len(table), -1, dtype=np.int32)
        return sheet.positions(table, name, known) if name in table else absent

    truth = positions("truth", job.labels)
    return Cases(
        scores=_scores(sheet, table, job, truth),
        advice=np.column_stack([positions(ADVICE + human, job.words) for human in job.humans]),
        truth=truth,
        numbers=np.reshape([table.numbers[x] for x in numbers], (len(numbers), len(table))).T,
        texts={name: table.labels[name] for name in texts},
    )


def _scores(sheet: Sheet, table: Table, job: Job, truth: IntArray) -> FloatArray:
    for name in job.scored:
        heading, values = sheet.heading(SCORE + name), table.numbers[SCORE + name]
        sheet.refuse(table, np.isnan(values), f"{heading} is missing")
        for faulty, fault in (
            (values < 0, "is negative; scores are probabilities, not logits"),
            ((values > 1) & (len(job.scored) == 1), "is over 1; a lone score is a probability"),
        ):
            if faulty.any():
                sheet.refuse(table, faulty, f"{heading} {values[faulty.argmax()]:.10g} {fault}")
    scores = np.array([table.numbers[SCORE + name] for name in job.scored]).T
    if len(job.scored) == 1:
        return np.hstack([1 - scores, scores])
    sheet.refuse(table, scores.max(axis=1) == 0, "every score is 0")
    if (truth >= 0).any():
        occurs = np.isin(np.arange(len(job.labels)), truth)
        whole = np.mean(np.abs(scores[:, occurs].sum(axis=1) - 1) < 0.02) > 0.99
        for at in np.flatnonzero(whole & ~occurs & (scores.mean(axis=0) > 0.04)):
            raise InputError(
                f"{sheet.name}: {sheet.heading(SCORE + job.labels[at])!r} looks like a label's "
                "score, but is never the truth, and the others sum to 1 without it; rename it"
            )
    return normalised(scores)
