"""Occupation variables for each pair: the linear part of every nonconvex formulation."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.arrays import IntArray, Sparse, csr, entry_rows
from toc_opt.models.occupation import (
    Index,
    Occupation,
    cell_index,
    occupation_columns,
    open_advised,
    open_alone,
    over_actions,
    per_action,
    with_actions,
)
from toc_opt.models.program import Columns, Rows, selectors
from toc_opt.problems.problem import Problem, check_size
from toc_opt.tables.table import Labels


def shared_cells(problem: Problem) -> IntArray:
    """Return the (state, advice) cells in which the advice leaves the hidden value in doubt."""
    return np.flatnonzero(np.bincount(problem.hearing.indices, minlength=problem.heard.size) > 1)


@dataclass(frozen=True, eq=False)
class PairLayout:
    """Variables ``alone[pair, action]`` and ``advised[pair, advice, action]``, with their rows.

    Under a policy, each is the visits to the pair times the probability of that choice. For
    `advised` this is the probability of asking and then of the action, were that advice given.
    Without Eqs. 10-11 nothing stops a choice from depending on the hidden value.

    Attributes
    ----------
    pair, cell : ndarray
        The pair and the (state, advice) cell of each run of `advised` variables.
    x : dict
        The selector of each block of variables.
    asks : sparse array of shape (pairs, variables)
    """

    columns: list[Columns]
    rows: list[Rows]
    occupation: Occupation
    pair: IntArray
    cell: IntArray
    x: dict[str, Sparse]
    asks: Sparse

    @property
    def index(self) -> Index:
        return _hearing_index(self.occupation.problem, self.pair, self.cell)


def _hearing_index(problem: Problem, pair: IntArray, cell: IntArray) -> Index:
    if problem.reveals:
        return cell_index(problem, cell)
    state, advice = cell_index(problem, cell).values()
    return {
        "state": state,
        "hidden": Labels(problem.pair_hidden[pair], problem.hidden),
        "advice": advice,
    }


def pair_layout(problem: Problem, extra: list[Columns], every_advice: bool = False) -> PairLayout:
    """Return the layout, with the variables `extra` at its end.

    With `every_advice`, a pair has variables even for advice it never gives, so that belief cuts
    can be stated on them.
    """
    pair, cell = entry_rows(problem.hearing), problem.hearing.indices
    if every_advice:
        shared = np.isin(np.arange(problem.heard.size), shared_cells(problem))
        pair, advice = np.nonzero(
            (problem.human > 0) | shared.reshape(problem.heard.shape)[problem.pair_state]
        )
        cell = problem.pair_state[pair] * len(problem.advice) + advice
    check_size("variables", len(pair) * len(problem.actions))
    pairs, hearings = problem.pair_labels(), _hearing_index(problem, pair, cell)
    columns = [
        occupation_columns(
            problem, "alone", with_actions(problem, pairs), open_alone(problem)[problem.pair_state]
        ),
        occupation_columns(
            problem,
            "advised",
            with_actions(problem, hearings),
            open_advised(problem)[cell],
            1 if problem.reveals else len(problem.advice),
        ),
    ]
    if not problem.reveals:
        columns.append(
            occupation_columns(problem, "asks", pairs, problem.may_ask[problem.pair_state])
        )
        columns.append(occupation_columns(problem, "acts", with_actions(problem, pairs)))
    columns += extra
    x = selectors(columns)
    likely, run = problem.human[pair, cell % len(problem.advice)], np.arange(len(pair))
    acts = (
        x["alone"]
        + per_action(problem, csr(likely, pair, run, (problem.pairs, len(run)))) @ x["advised"]
    )
    asks, rows = over_actions(problem, x["advised"]), []
    if not problem.reveals:
        rows = [
            Rows("hears", hearings, sparse.csr_array(asks - x["asks"][pair])),
            Rows("adds_up", with_actions(problem, pairs), sparse.csr_array(acts - x["acts"])),
        ]
        acts, asks = x["acts"], x["asks"]
    advised = (
        per_action(problem, csr(likely, cell, run, (problem.heard.size, len(run)))) @ x["advised"]
    )
    alone = per_action(problem, problem.by_state) @ x["alone"]
    occupation = Occupation(problem, acts, problem.by_state @ asks, alone, advised)
    return PairLayout(columns, [occupation.pair_flow(), *rows], occupation, pair, cell, x, asks)
