"""POMDPs for the tests, and the value of a controller by a solve that is not the planner's."""

import numpy as np
from scipy import sparse

import toc_opt


def random_pomdp(seed, states=3, discount=0.3):
    """Draw a POMDP with two actions and two observations. Some have awkward labels, or costs."""
    random = np.random.default_rng(seed)

    def rows(width):
        weights = random.random((states, width)) ** 3
        weights[weights < 0.1 * weights.max(axis=1, keepdims=True)] = 0
        return sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))

    prefix = "" if seed % 2 else "s "
    return toc_opt.Pomdp(
        name="f",
        discount=discount,
        states=tuple(f"{prefix}{state}" for state in range(states)),
        actions=("a", "b"),
        observations=("x", "y"),
        start=random.dirichlet(np.ones(states)),
        reward=random.normal(size=(states, 2)),
        transition=(rows(states), rows(states)),
        observe=(rows(2), rows(2)),
        minimise=seed % 3 == 0,
    )


def pomdp_of(move, see, reward, start, discount=1.0):
    """Return a POMDP from arrays by action, state and next state or observation."""
    return toc_opt.Pomdp(
        name="f",
        discount=discount,
        states=tuple(f"s{at}" for at in range(len(start))),
        actions=tuple(f"a{at}" for at in range(len(move))),
        observations=tuple(f"o{at}" for at in range(np.shape(see)[2])),
        start=np.array(start, dtype=float),
        transition=tuple(map(sparse.csr_array, np.array(move, dtype=float))),
        observe=tuple(map(sparse.csr_array, np.array(see, dtype=float))),
        reward=np.array(reward, dtype=float),
    )


def doors(listen, right, wrong=-10.0):
    """Listen, open one of two doors and end, wait, or swap the doors."""
    same = np.eye(3)
    ends = same[[2, 2, 2]]
    deaf = np.full((3, 2), 0.5)
    hears = [[right, 1 - right], [1 - right, right], [1, 0]]
    reward = [[0, 0, listen, 10, wrong], [0, 0, listen, wrong, 10], [0] * 5]
    move = [same, same[[1, 0, 2]], same, ends, ends]
    see = [deaf, deaf, hears, deaf, deaf]
    return pomdp_of(move, see, reward, [0.5, 0.5, 0])


def controller_value(pomdp, controller):
    """Return a controller's value over the (node, state) points that it reaches; it must end."""
    moves = [move.toarray() for move in pomdp.transition]
    sees = [see.toarray() for see in pomdp.observe]
    goal = np.all([move.diagonal() == 1 for move in moves], axis=0) & ~pomdp.reward.any(axis=1)
    points = [(controller.start[""], state) for state in np.flatnonzero(pomdp.start)]
    number = {point: at for at, point in enumerate(points)}
    links = [(0, 0, 0)]
    earned = []
    for at, (node, state) in enumerate(points):
        action = pomdp.actions.index(controller.actions[node])
        earned.append(pomdp.reward[state, action])
        for then, seen in np.argwhere(moves[action][state][:, None] * sees[action]):
            point = controller.onward[node][pomdp.observations[seen]], then
            if not goal[then]:
                if number.setdefault(point, len(points)) == len(points):
                    points.append(point)
                chance = moves[action][state, then] * sees[action][then, seen]
                links.append((pomdp.discount * chance, at, number[point]))
    chance, row, column = np.array(links).T
    chain = sparse.csc_array((chance, (row.astype(int), column.astype(int))), (len(points),) * 2)
    solve = sparse.linalg.splu(sparse.eye_array(len(points), format="csc") - chain).solve
    assert 0 < solve(np.ones(len(points))).max() < 1e12
    start = pomdp.start[pomdp.start > 0]
    return pomdp.sign * start @ solve(np.array(earned))[: len(start)]
