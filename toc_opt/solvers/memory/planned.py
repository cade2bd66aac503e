"""The planner on a priced problem, which gives a bound and often a table with memory."""

import math
from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import doomed
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError, UnsuitableError
from toc_opt.pomdps.steps import Steps
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.planner.blocks import Compiled, OutOfTimeError
from toc_opt.solvers.planner.lower import Lower, Node
from toc_opt.solvers.planner.schedule import Planning
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import FloatArray, IntArray


def planned(
    core: Core, prices: FloatArray, gap: float, most: int, deadline: Deadline
) -> tuple[MemoryTable | None, float]:
    """Return the planner's policy, unless it has over `most` memory values, and its bound."""
    reward, constant = priced(core.reward, core.rows, prices)
    with suppress(OutOfTimeError, NoValueError, UnsuitableError):
        steps = Steps.of(core, reward)
        model = Compiled(UnderlyingMdp(steps.pomdp, deadline.part(0.3)), deadline.part(0.7))
        planning = Planning(model, deadline.part(1.0), gap)
        planning.run("auto", 0)
        if not doomed(planning.lower.at_start()[0]):
            bound = planning.verdict(gap).bound
            return _table(
                steps, planning.lower, most
            ), math.inf if bound is None else bound + constant
    return None, math.inf


def _table(steps: Steps, lower: Lower, most: int) -> MemoryTable | None:
    """Return the nodes as a table. A memory value is a choice of node for each next state."""
    core, model = steps.core, lower.model
    (states, signals, actions), count = core.shape, len(core.actions)
    layer = np.zeros(signals, dtype=int) if core.signal_layer is None else core.signal_layer
    first = tuple((seen, int(lower.numbers[b][lower.best(b, x)])) for seen, b, x in model.roots)
    number, waiting = {first: 0}, [first]
    queries: list[IntArray] = []
    choices: list[IntArray] = []

    def links(node: Node) -> tuple[tuple[int, int], ...]:
        own = model.blocks[node.block]
        seen = own.observation[own.action == node.action]
        return tuple(zip(seen.tolist(), node.onward.tolist(), strict=True))

    def choice(node: Node, signal: int) -> int:
        if (then := links(node)) and number.setdefault(then, len(number)) == len(waiting):
            waiting.append(then)
        return int(number.get(then, 0) * actions + layer[signal] * count + node.action)

    for memory in waiting:  # grows as values are reached
        if len(waiting) > most:
            return None
        queries.append(core.open_query.argmax(axis=1))
        choices.append(core.open_action.argmax(axis=2))
        for state, at in memory:
            node = lower.nodes[at]
            queries[-1][state] = max(node.action - count + 1, 0)
            if node.action < count:
                choices[-1][state, 0] = choice(node, 0)
                continue
            for seen, then in links(node):
                signal = steps.cells[seen - states] % signals
                choices[-1][state, signal] = choice(lower.nodes[then], signal)
    return MemoryTable.sure(core, np.array(queries), np.array(choices), 0)
