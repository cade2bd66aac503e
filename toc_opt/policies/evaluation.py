"""Evaluating any policy on a problem as the user gave it: its memory goes into the state."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import OVER
from toc_opt.chains.graph import reachable
from toc_opt.core.core import Core
from toc_opt.core.criteria import Criterion
from toc_opt.core.dynamics import check_size
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.errors import InputError, LostDigitsError
from toc_opt.policies.alignment import aligned, no_rule_error
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import timed
from toc_opt.reductions.memory import CoreWithMemory, with_memory
from toc_opt.support.arrays import BoolArray, FloatArray, csr, entry_rows, row_sums
from toc_opt.support.overtime import checkpoint


def _as_table(core: Core, policy: Policy) -> tuple[CoreWithMemory, FloatArray]:
    """Return the core whose states are the policy's rules, and its actions there on each signal.

    Each next memory that a rule can set is a layer of actions.
    """
    (_, signals, actions), rows, rules = core.shape, policy.choices, len(policy.asks)
    if len(policy.memories) == 1:
        none = np.zeros(0, dtype=int)
        return CoreWithMemory(core, none, none, none), rows.toarray().reshape(
            rules, signals, actions
        )
    checkpoint()
    row, (memory, action) = entry_rows(rows), np.divmod(rows.indices, actions)
    links, link = np.unique(
        row // signals * np.int64(len(policy.memories)) + memory, return_inverse=True
    )
    checkpoint()
    rule, then = np.divmod(links, len(policy.memories))
    layer = np.arange(len(links)) - np.searchsorted(rule, rule)
    layers = int(layer.max()) + 1
    check_size("the policy's rules times advice times choices", rules * signals * layers * actions)
    after = np.repeat(policy.node_memory[:, None], layers, axis=1)
    after[rule, layer] = np.where(
        bool(policy.horizon) & (then == len(policy.memories) - 1), OVER, then
    )
    act: FloatArray = np.zeros((rules * signals, layers * actions))
    act[row, layer[link] * actions + action] = rows.data
    act = act.reshape(rules, signals, -1)
    # The other actions of a layer serve only to say what an ask gains, which is for small memories.
    if layers == 1:
        product = with_memory(core, policy.node_memory, policy.node_state, after, policy.start)
        return _timed(product, core, policy), act
    kept = act > 0
    if layers <= len(core.queries):
        kept = np.repeat(kept.reshape(rules, signals, layers, actions).any(axis=3), actions, axis=2)
    kept |= ~kept.any(axis=2, keepdims=True) & kept.any(axis=1, keepdims=True)
    checkpoint()
    product = with_memory(
        core,
        policy.node_memory,
        policy.node_state,
        after,
        policy.start,
        np.asarray(kept.any(axis=1)),
    )
    narrowed = replace(product.core, open_action=product.core.open_action & kept)
    return _timed(replace(product, core=narrowed), core, policy), act


def _timed(product: CoreWithMemory, before: Core, policy: Policy) -> CoreWithMemory:
    """Return the product with the criterion of the policy's horizon, if it has one."""
    if not policy.horizon:
        return product
    return replace(product, core=timed(product.core, before, policy.horizon))


def _refuse_gaps(
    problem: Problem, policy: Policy, product: CoreWithMemory, table: PolicyTable
) -> None:
    """Refuse a policy that can come to a point at which it, or the problem, says nothing."""
    core, (_, signals, actions) = product.core, product.core.shape
    if len(policy.memories) > 1:
        starts = sparse.csr_array((problem.core.by_state @ problem.initial > 0)[None, :])
        ruled = csr(
            1.0, policy.node_memory, policy.node_state, (len(policy.memories), len(problem.states))
        )
        for memory in np.flatnonzero(policy.start).tolist():
            if (lacking := (starts > ruled[[memory]]).indices).size:
                raise no_rule_error(policy, problem.states[lacking[0]], memory)
    unruled = (row_sums(policy.choices) == 0).reshape(-1, signals)
    if unruled.any():
        unruled &= core.possible & (table.ask[:, core.queries.of_signal] > 0)
    if not unruled.any() and not len(product.stray_row) and problem.defined.all():
        return
    acting = core.signal_matrix @ table.joint(core).reshape(-1, actions)
    reached: BoolArray = core.arrival.T @ reachable(core.chain(acting), core.start > 0) > 0
    taken = ((acting > 0) & reached[:, None]).ravel()
    for rule, signal in np.argwhere(
        unruled & (core.signal_matrix.T @ reached > 0).reshape(-1, signals)
    ):
        human, advice = core.queries.signals()[signal]
        what = (
            f"the advice {advice!r}" + f" of {human!r}" * core.queries.named
            if human
            else "acting alone"
        )
        raise InputError(f"policy: no rule for {what} in state {policy.rule_labels([rule])[0]!r}")
    for at in np.flatnonzero(taken[product.stray_row]):
        raise no_rule_error(
            policy, problem.states[product.stray_state[at]], product.stray_memory[at]
        )
    for row in np.flatnonzero(taken & (row_sums(core.moves) + core.ending_chance.ravel() == 0)):
        raise InputError(
            f"the policy takes {core.actions[row % len(core.actions)]!r} in state "
            f"{core.named([core.pair_state[row // actions]])}, where it is forbidden and has no "
            "transitions"
        )


def evaluate(problem: Problem, policy: Policy, guess: FloatArray | None = None) -> Evaluation:
    """Return the exact worth of any policy, by one linear solve.

    The states of the evaluation's core are the policy's rules.

    Parameters
    ----------
    problem : Problem
    policy : Policy
    guess : ndarray, optional
        The visits to each pair. It saves time and cannot change the result.
    """
    policy, horizon = aligned(problem, policy), problem.rules.horizon
    product, act = _as_table(problem.core, policy)
    core, table = product.core, PolicyTable(policy.asks, act)
    _refuse_gaps(problem, policy, product, table)
    if horizon and not policy.horizon:
        check_size("rules times the horizon, at 20 cells each,", 20 * horizon * len(act))
        step, rule = np.divmod(np.arange(horizon * len(act)), len(act))
        after = np.where(step + 1 < horizon, step + 1, OVER)[:, None]
        core = timed(
            with_memory(core, step, rule, after, np.eye(1, horizon)[0]).core, core, horizon
        )
        table = PolicyTable(table.ask[rule], table.act[rule])
    return Evaluation(
        core, table, guess if guess is not None and len(guess) == core.pairs else None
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
