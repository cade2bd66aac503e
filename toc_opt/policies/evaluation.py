"""Evaluating any policy on a problem as the user gave it.

The policy's memory goes into the state: each *node*, a memory value with a state, becomes a state
of a larger core. There the policy is a table, which `Evaluation` takes.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import OVER
from toc_opt.chains.graph import reachable
from toc_opt.core.core import Core
from toc_opt.core.criteria import Criterion
from toc_opt.core.dynamics import check_size
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.layers import unfolded
from toc_opt.core.policy import Policy
from toc_opt.errors import InputError, LostDigitsError, NoValueError
from toc_opt.policies.alignment import aligned, no_rule_error
from toc_opt.problems.classes import counter_size
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import timed
from toc_opt.reductions.memory import CoreWithMemory, with_memory
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr, entry_rows, row_sums
from toc_opt.support.overtime import checkpoint

_CELLS_PER_NODE = 20
"""About what an evaluation holds for each node, by which a horizon or a cap is refused."""


def evaluate(problem: Problem, policy: Policy, guess: FloatArray | None = None) -> Evaluation:
    """Return the exact worth of any policy on a problem just as it is, by one linear solve.

    The states of the evaluation's core are the policy's rules.

    Parameters
    ----------
    problem : Problem
    policy : Policy
    guess : ndarray, optional
        The visits to each pair. It saves time and cannot change the result.
    """
    core, table = policy_core(problem, aligned(problem, policy))
    return Evaluation(core, table, fitting_guess(core, guess))


def fitting_guess(core: Core, guess: FloatArray | None) -> FloatArray | None:
    """Return a guess at the visits, unless it is for another core."""
    return guess if guess is not None and len(guess) == core.pairs else None


def policy_core(problem: Problem, policy: Policy) -> tuple[Core, PolicyTable]:
    """Return an aligned policy as a table, over its rules at each step of any horizon."""
    product, table = _as_table(problem.core, unfolded(problem.core, policy))
    _refuse_gaps(problem, policy, product, table)
    core = product.core
    horizon = problem.rules.horizon
    if horizon and not policy.horizon:
        core, table = _at_every_step(core, table, horizon)
    return core, table


def check_cap_size(problem: Problem) -> None:
    """Refuse caps that are too large to solve under. Holding a policy to them is as much work."""
    if caps_of(problem.rules, problem.queries):
        counted = "the horizon and the caps" if problem.rules.horizon else "the caps"
        what = f"states times {counted}, at {_CELLS_PER_NODE} cells each,"
        check_size(what, _CELLS_PER_NODE * counter_size(problem) * len(problem.states))


def _as_table(core: Core, policy: Policy) -> tuple[CoreWithMemory, PolicyTable]:
    """Return the core whose states are the policy's nodes, and the policy as a table there."""
    if len(policy.memories) == 1:
        no_strays = np.zeros(0, dtype=int)
        act = policy.choices.toarray().reshape(len(policy.asks), *core.shape[1:])
        return CoreWithMemory(core, no_strays, no_strays, no_strays), PolicyTable(policy.asks, act)

    next_memory, act = _layered(core, policy)
    parts = (core, policy.node_memory, policy.node_state, next_memory, policy.start)
    if next_memory.shape[1] == 1:
        product = with_memory(*parts)
    else:
        kept = _kept_actions(core, act)
        product = with_memory(*parts, np.asarray(kept.any(axis=1)))
        narrowed = replace(product.core, open_action=product.core.open_action & kept)
        product = replace(product, core=narrowed)
    if policy.horizon:
        product = replace(product, core=timed(product.core, core, policy.horizon))
    return product, PolicyTable(policy.asks, act)


def _layered(core: Core, policy: Policy) -> tuple[IntArray, FloatArray]:
    """Give each next memory that a node can set its own layer of actions.

    Returns
    -------
    next_memory : ndarray of shape (nodes, layers)
    act : ndarray of shape (nodes, signals, layers * actions)
    """
    _, signals, actions = core.shape
    nodes = len(policy.asks)
    memories = len(policy.memories)
    checkpoint()
    row = entry_rows(policy.choices)
    memory, action = np.divmod(policy.choices.indices, actions)
    links, link = np.unique(row // signals * np.int64(memories) + memory, return_inverse=True)
    checkpoint()
    link_node, link_memory = np.divmod(links, memories)
    layer = np.arange(len(links)) - np.searchsorted(link_node, link_node)
    layers = int(layer.max()) + 1
    check_size("the policy's rules times advice times choices", nodes * signals * layers * actions)

    if policy.horizon:
        link_memory[link_memory == memories - 1] = OVER
    next_memory = np.repeat(policy.node_memory[:, None], layers, axis=1)
    next_memory[link_node, layer] = link_memory
    act = np.zeros((nodes * signals, layers * actions))
    act[row, layer[link] * actions + action] = policy.choices.data
    return next_memory, act.reshape(nodes, signals, -1)


def _kept_actions(core: Core, act: FloatArray) -> BoolArray:
    """Return the layered actions whose moves the larger core needs."""
    nodes, signals, width = act.shape
    actions = core.shape[2]
    layers = width // actions
    kept = act > 0
    # The other actions of a layer serve only to say what an ask gains, which is for small memories.
    if layers <= len(core.queries):
        used_layers = kept.reshape(nodes, signals, layers, actions).any(axis=3)
        kept = np.repeat(used_layers, actions, axis=2)
    # Every cell needs an open action, so one with none takes those of its node, after any query.
    of_node = kept.reshape(nodes, signals, layers, core.layers, -1).any(axis=(1, 3), keepdims=True)
    of_node = np.repeat(of_node, core.layers, axis=3).reshape(nodes, 1, width)
    kept |= ~kept.any(axis=2, keepdims=True) & of_node
    checkpoint()
    return kept


def _at_every_step(core: Core, table: PolicyTable, horizon: int) -> tuple[Core, PolicyTable]:
    """Return the core with the step in its state, and the table repeated at each step."""
    nodes = len(table.ask)
    what = f"rules times the horizon, at {_CELLS_PER_NODE} cells each,"
    check_size(what, _CELLS_PER_NODE * horizon * nodes)
    step, node = np.divmod(np.arange(horizon * nodes), nodes)
    next_step = np.where(step + 1 < horizon, step + 1, OVER)[:, None]
    first_step = np.eye(1, horizon)[0]
    unrolled = with_memory(core, step, node, next_step, first_step).core
    return timed(unrolled, core, horizon), PolicyTable(table.ask[node], table.act[node])


def _refuse_gaps(
    problem: Problem, policy: Policy, product: CoreWithMemory, table: PolicyTable
) -> None:
    """Refuse a policy that can come to a point at which it, or the problem, says nothing."""
    core = product.core
    _, signals, actions = core.shape
    if len(policy.memories) > 1:
        _refuse_missing_start(problem, policy)
    empty_cells = (row_sums(policy.choices) == 0).reshape(-1, signals)
    if empty_cells.any():
        empty_cells &= core.possible & (table.ask[:, core.queries.of_signal] > 0)
    has_gaps = empty_cells.any() or len(product.stray_row) > 0 or not problem.defined.all()
    if not has_gaps:
        return

    acting = core.signal_matrix @ table.joint(core).reshape(-1, actions)
    reached = core.arrival.T @ reachable(core.chain(acting), core.start > 0) > 0
    heard = (core.signal_matrix.T @ reached > 0).reshape(-1, signals)
    taken = ((acting > 0) & reached[:, None]).ravel()

    unanswered = np.argwhere(empty_cells & heard)
    if len(unanswered):
        raise _no_action_error(policy, *unanswered[0])
    strays = np.flatnonzero(taken[product.stray_row])
    if len(strays):
        state = problem.states[product.stray_state[strays[0]]]
        raise no_rule_error(policy, state, product.stray_memory[strays[0]])
    leads_nowhere = row_sums(core.moves) + core.ending_chance.ravel() == 0
    undefined = np.flatnonzero(taken & leads_nowhere)
    if len(undefined):
        raise _undefined_move_error(core, undefined[0])


def _refuse_missing_start(problem: Problem, policy: Policy) -> None:
    first_states = sparse.csr_array((problem.core.by_state @ problem.initial > 0)[None, :])
    shape = len(policy.memories), len(problem.states)
    has_node = csr(1.0, policy.node_memory, policy.node_state, shape)
    for memory in np.flatnonzero(policy.start).tolist():
        lacking = (first_states > has_node[[memory]]).indices
        if len(lacking):
            raise no_rule_error(policy, problem.states[lacking[0]], memory)


def _no_action_error(policy: Policy, node: int, signal: int) -> InputError:
    human, advice = policy.queries.signals()[signal]
    if not human:
        what = "acting alone"
    elif policy.queries.named:
        what = f"the advice {advice!r} of {human!r}"
    else:
        what = f"the advice {advice!r}"
    return InputError(f"policy: no rule for {what} in state {policy.rule_labels([node])[0]!r}")


def _undefined_move_error(core: Core, move: int) -> NoValueError:
    action = core.actions[move % len(core.actions)]
    state = core.named([core.pair_state[move // core.shape[2]]])
    return NoValueError(
        f"the policy takes {action!r} in state {state}, where it is forbidden and has no "
        "transitions"
    )


def long_run_share(evaluation: Evaluation) -> float | None:
    """Return the undiscounted share of asks of a discounted process that never ends.

    It is None for any other process, and where the chain mixes too slowly to compute it.
    """
    core = evaluation.core
    if core.criterion.average or core.ending.nnz:
        return None
    try:
        forever = replace(core, criterion=Criterion(1.0, average=True, steps=1.0))
        return Evaluation(forever, evaluation.table).ask_share
    except LostDigitsError:
        return None
