"""Building a problem from an MDP that is listed by position, as other libraries hold one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError
from toc_opt.problems.build import from_frames
from toc_opt.problems.from_arrays import as_vector, axis_labels, dense_numbers_in, numbered
from toc_opt.problems.option_reading import check_keys, with_added
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, entry_rows, row_sums
from toc_opt.tables.table import Labels, Table, label_list


@dataclass(frozen=True, eq=False)
class PlainMdp:
    """An MDP with a row for each state and action that is listed.

    Attributes
    ----------
    state, action, reward : ndarray of shape (rows,)
        A reward of -inf marks what is not allowed.
    moves : sparse array of shape (rows, states + ends)
    ends : tuple of str
        The labels of terminal states that come after the MDP's own.
    """

    state: IntArray
    action: IntArray
    moves: Sparse
    reward: FloatArray
    ends: tuple[str, ...] = ()

    def allowed_rows(self) -> "PlainMdp":
        """Return it without what is not allowed, sorted by action and then by state."""
        rows = np.lexsort((self.state, self.action))
        rows = rows[self.reward[rows] != -np.inf]
        is_unchanged = np.array_equal(rows, np.arange(len(self.state)))
        return PlainMdp(
            state=self.state[rows].astype(np.int32),
            action=self.action[rows].astype(np.int32),
            moves=self.moves if is_unchanged else self.moves[rows],
            reward=self.reward[rows],
            ends=self.ends,
        )

    def idle_states(self) -> IntArray:
        """Return the states that have rows, but are never left and earn nothing."""
        source = self.state[entry_rows(self.moves)]
        leaves = (self.moves.indices != source) & (self.moves.data != 0)
        is_idle = np.zeros(self.moves.shape[1], dtype=bool)
        is_idle[self.state] = True
        is_idle[source[leaves]] = False
        is_idle[self.state[self.reward != 0]] = False
        return np.flatnonzero(is_idle)


def problem_of(
    mdp: PlainMdp,
    start: Any,
    labels: Mapping[str, Sequence[Any]] | None,
    parts: dict[str, Any],
) -> Problem:
    """Return the MDP as a problem. `parts` has the discount and more arguments of `from_frames`."""
    states, actions = _names(mdp, labels or {})
    mdp = mdp.allowed_rows()
    row_labels = {"state": Labels(mdp.state, states), "action": Labels(mdp.action, actions)}
    rewards = Table("reward", row_labels, {"reward": mdp.reward})
    rewards.refuse(~np.isfinite(row_sums(mdp.moves)), "a transition probability is not finite")
    rewards.refuse(~np.isfinite(mdp.reward), "is not finite", "reward")
    rewards.refuse(row_sums(abs(mdp.moves)) == 0, "there are no transitions")

    terminal = [*mdp.ends, *label_list("terminal", parts.pop("terminal", ()), states).names]
    if parts["discount"] == 1 and not terminal and not parts.get("horizon"):
        terminal = Labels(mdp.idle_states(), states).tolist()
    every_state = Labels(np.arange(len(states)), states)
    goes_on = every_state.positions(Labels.of(terminal).names) < 0
    unlisted = _unlisted_actions(mdp, states, actions, goes_on)
    also_forbidden = parts.pop("forbidden", None)

    problem = from_frames(
        start=Table("start", {"state": every_state}, {"probability": _start(start, len(states))}),
        transition=_transition_table(mdp, row_labels),
        reward=rewards,
        terminal=terminal,
        forbidden=unlisted if len(unlisted) else also_forbidden,
        **parts,
    )
    if len(unlisted) and also_forbidden is not None:
        return with_added(problem, forbidden=also_forbidden)
    return problem


def _names(
    mdp: PlainMdp, labels: Mapping[str, Sequence[Any]]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the labels of the states, and of the actions."""
    check_keys("labels", labels, ("state", "action"))
    actions = int(mdp.action.max()) + 1
    check_size("states times actions", mdp.moves.shape[1] * actions)
    names = axis_labels(labels)
    sizes = {"state": mdp.moves.shape[1] - len(mdp.ends), "action": actions}
    for axis, size in sizes.items():
        if axis not in names:
            names[axis] = numbered(size)
        if len(names[axis]) != size:
            raise InputError(f"labels: {len(names[axis])} are given for {size} {axis}s")
    for end in mdp.ends:
        if end in names["state"]:
            raise InputError(f"labels: {end!r} is the name of the terminal state; choose another")
    return names["state"], names["action"]


def _unlisted_actions(
    mdp: PlainMdp, states: Sequence[str], actions: Sequence[str], goes_on: BoolArray
) -> Table:
    """Return the table `forbidden`: what a state that `goes_on` lacks, and another such has."""
    is_listed = np.zeros((len(states), len(actions)), dtype=bool)
    is_listed[mdp.state, mdp.action] = True
    is_stuck = goes_on & ~is_listed.any(axis=1)
    if is_stuck.any():
        raise InputError(f"no action is allowed in state {states[int(is_stuck.argmax())]!r}")
    action_exists = is_listed[goes_on].any(axis=0)
    state, action = np.nonzero(~is_listed & goes_on[:, None] & action_exists)
    labels = {"state": Labels(state, states), "action": Labels(action, actions)}
    return Table("forbidden", labels, {})


def _transition_table(mdp: PlainMdp, row_labels: Mapping[str, Labels]) -> Table:
    row = entry_rows(mdp.moves)
    labels = {name: column[row] for name, column in row_labels.items()}
    labels["next_state"] = Labels(mdp.moves.indices, (*row_labels["state"].names, *mdp.ends))
    return Table("transition", labels, {"probability": mdp.moves.data})


def _start(start: Any, states: int) -> FloatArray:
    if start is None:
        return np.full(states, 1 / states)
    if isinstance(start, Integral) and 0 <= int(start) < states:
        return np.bincount([int(start)], minlength=states).astype(float)
    chances: FloatArray = as_vector(dense_numbers_in("start", start), states)
    if chances.shape != (states,) or not np.isfinite(chances).all():
        raise InputError(f"start: expected a position below {states}, or {states} probabilities")
    return chances
