"""The probabilistic model checker Storm as a peer, on a fresh problem with one human.

Storm has no signals, so each of its choices is a whole plan: an action for each piece of advice,
which asks if they differ. It has no discount here either, so each step has a chance to stop.
"""

import math
import multiprocessing
import os
import time
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import toc_opt


class Run(NamedTuple):
    """Storm's least cost, which is NaN if it failed or was cut off, and its seconds."""

    cost: float
    seconds: float


def allowed_asks(problem: toc_opt.Problem) -> float:
    """Return the limit on asks as Storm counts them: in all, or for each step under the average."""
    rules = problem.rules
    if rules.max_asks is not None:
        return rules.max_asks
    return rules.budget if rules.average else rules.budget / (1 - problem.discount)


def _plans(problem: toc_opt.Problem) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the moves, the cost and the asks of each plan, with each state's plans together."""
    states, advice, actions = problem.shape
    plans = np.array(list(product(range(actions), repeat=advice)))
    pair, plan, word = np.indices((problem.pairs, len(plans), advice)).reshape(3, -1)
    chance = problem.draw[pair] * problem.says[pair, word]
    cells = (problem.pair_state[pair] * len(plans) + plan, pair * actions + plans[plan, word])
    weights = sparse.csr_array((chance, cells), shape=(states * len(plans), problem.reward.size))
    asks = np.tile(np.ptp(plans, axis=1) > 0, states).astype(float)
    return weights @ problem.transition, -(weights @ problem.reward.ravel()), asks


def _model(problem: toc_opt.Problem, price: float) -> Any:
    import stormpy

    moves, cost, asks = _plans(problem)
    states = len(problem.states)
    first_choices = list(range(0, len(cost), len(cost) // states))
    if not problem.rules.average:
        moves = problem.discount * moves
        stops = 1 - moves.sum(axis=1)
        stops[stops < 1e-12] = 0
        moves = sparse.block_array([[moves, stops[:, None]], [None, np.ones((1, 1))]], format="csr")
        first_choices.append(len(cost))
        cost = np.append(cost, 0)
        asks = np.append(asks, 0)
    moves.sum_duplicates()
    entries = moves.tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder(
        has_custom_row_grouping=True, force_dimensions=False
    )
    builder.add_next_values(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), first_choices
    )
    labels = stormpy.models.StateLabeling(len(first_choices))
    for name, state in (("init", _start(problem)), ("end", len(first_choices) - 1)):
        labels.add_label(name)
        labels.add_label_to_state(name, state)
    rewards = {
        name: stormpy.models.SparseRewardModel(optional_state_action_reward_vector=amounts.tolist())
        for name, amounts in (("cost", cost + price * asks), ("asks", asks))
    }
    components = stormpy.models.SparseModelComponents(builder.build(), labels, rewards)
    return stormpy.models.SparseMdp(components)


def _start(problem: toc_opt.Problem) -> int:
    return int(problem.pair_state[problem.initial.argmax()])


def _check(problem: toc_opt.Problem, query: str, price: float, precision: float, pipe: Any) -> None:
    import stormpy

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    model = _model(problem, price)
    settings = stormpy.Environment()
    settings.modelchecker().multi().precision = stormpy.Rational(precision)
    formula = stormpy.parse_properties(query)[0]
    pipe.send("built")
    began = time.perf_counter()
    try:
        result = stormpy.model_checking(
            model, formula, only_initial_states=True, environment=settings
        )
        cost = float(result.get_value(_start(problem)))
    except RuntimeError:
        cost = math.nan
    pipe.send(Run(cost, time.perf_counter() - began))


def _run(problem: toc_opt.Problem, query: str, price: float, precision: float, limit: float) -> Run:
    """Run a query in a process of its own. Building the model is not timed."""
    receiving, sending = multiprocessing.Pipe(duplex=False)
    arguments = (problem, query, price, precision, sending)
    process = multiprocessing.get_context("spawn").Process(target=_check, args=arguments)
    process.start()
    sending.close()
    receiving.recv()
    run = receiving.recv() if receiving.poll(limit) else Run(math.nan, limit)
    process.kill()
    process.join()
    return run


def _total(problem: toc_opt.Problem) -> str:
    return "[LRA]" if problem.rules.average else '[F "end"]'


def at_price(problem: toc_opt.Problem, price: float, limit: float) -> Run:
    """Return one unconstrained solve with a price on asks, as the bound that it gives on cost."""
    run = _run(problem, f'R{{"cost"}}min=? {_total(problem)}', price, 1e-4, limit)
    return Run(run.cost - price * allowed_asks(problem), run.seconds)


def budgeted(problem: toc_opt.Problem, precision: float, limit: float) -> Run:
    """Return the answer to the budgeted question, as a multi-objective query."""
    total = _total(problem)
    within = f'R{{"asks"}}<={allowed_asks(problem):.9f} {total}'
    return _run(problem, f'multi(R{{"cost"}}min=? {total}, {within})', 0.0, precision, limit)
