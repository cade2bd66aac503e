"""Small synthetic problems in which the best use of memory, or the soonest end, is known."""

import numpy as np
import pandas as pd
from scipy.optimize import linprog

import toc_opt


def frame(columns, rows):
    return pd.DataFrame(list(rows), columns=columns.split())


def corridor(length, sides, stalling=0.0):
    """The exit is told at the entrance. Only the right one, at the far end, pays 1."""
    cells = ["entrance", *(f"c{at}" for at in range(length)), "fork"]
    moves = []
    rewards = []
    for cell, following in zip(cells, [*cells[1:], "end"], strict=True):
        stays = stalling if cell.startswith("c") else 0.0
        for side in sides:
            for action in sides:
                moves.append((cell, side, action, following, side, 1 - stays))
                moves.append((cell, side, action, cell, side, stays))
                rewards.append((cell, side, action, int(cell == "fork" and side == action)))
    told = [
        (cell, side, side if cell == "entrance" else "?", 1) for cell in cells for side in sides
    ]
    return toc_opt.from_frames(
        discount=1,
        terminal=["end"],
        start=frame("state hidden probability", [("entrance", x, 1 / len(sides)) for x in sides]),
        transition=frame("state hidden action next_state next_hidden probability", moves),
        human=frame("state hidden advice probability", told),
        reward=frame("state hidden action reward", rewards),
    )


def inspected(left, called, reward):
    """A call shows a hidden level, and moves it as `called` does. Only an ask can be a call."""
    levels = len(reward)
    mismatches = frame("human action cost", [("", "call", 1), ("human", "wait", 1)])
    return toc_opt.from_arrays(
        average=True,
        start=np.eye(levels)[-1:],
        human=np.eye(levels)[None],
        transition=np.array([left, called])[None, :, :, None, :],
        reward=np.column_stack([reward, reward])[None],
        axes={
            "start": "state hidden",
            "human": "state hidden advice",
            "transition": "state action hidden next_state next_hidden",
            "reward": "state hidden action",
        },
        labels={"action": ["wait", "call"]},
        limits={"only": {"table": mismatches, "at_most": 0}},
    )


def best_by_age(left, called, reward, budget, ages=60):
    """Solve `inspected` by the LP over what the last call showed, and the steps since."""
    beliefs = np.array(
        [row @ np.linalg.matrix_power(left, t) for row in called for t in range(ages)]
    )
    size = len(beliefs)
    place = np.arange(size)
    wait = np.eye(size)[place + ((place + 1) % ages > 0)]
    call = np.zeros((size, size))
    call[:, ::ages] = beliefs
    flow = np.vstack([np.hstack([np.eye(size) - wait.T, np.eye(size) - call.T]), np.ones(2 * size)])
    is_call = np.arange(2 * size) >= size
    return -linprog(
        -np.tile(beliefs @ reward, 2), [is_call], [budget], flow, np.eye(size + 1)[-1]
    ).fun


def blind_lake(side, holes):
    """Cross unseen, or pay to look. A step may slide one cell further. The edges are safe."""
    goal = (side - 1, side - 1)
    cells = [cell for cell in np.ndindex(side, side) if cell not in {*holes, goal}]
    rows = []
    for cell in cells:
        for action, way in enumerate([(0, -1), (1, 0), (0, 1), (-1, 0)]):
            first = tuple(np.clip(np.add(cell, way), 0, side - 1).tolist())
            further = tuple(np.clip(np.add(first, way), 0, side - 1).tolist())
            for to in (first, further if first in cells else first):
                following = ("on", str(to)) if to in cells else ("end", "")
                rows.append(("on", str(cell), action, *following, 0.5, 0.5 * (to == goal)))
    steps = frame("state hidden action next_state next_hidden probability reward", rows)
    return toc_opt.from_frames(
        discount=1,
        terminal=["end"],
        ask_cost=0.05,
        start=frame("state hidden probability", [("on", "(0, 0)", 1)]),
        human=frame("state hidden advice probability", [("on", str(c), str(c), 1) for c in cells]),
        transition=steps.groupby(list(steps)[:5], as_index=False)["probability"].sum(),
        reward=steps.groupby(list(steps)[:3], as_index=False)["reward"].sum(),
    )
