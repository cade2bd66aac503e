"""The exact reward and steps of any controller, by linear solves over its (node, state) points."""

import numpy as np
from scipy import sparse

from toc_opt.pomdps.controller import Controller
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import Sparse, csr, entry_rows

_MOST_ENTRIES = 2_000_000
"""In the controller's chain. Solving a larger one takes seconds."""


def reward_and_steps(mdp: UnderlyingMdp, controller: Controller) -> tuple[float, float] | None:
    """Return the net reward, and the actions and queries; or None if that is too much work.

    Both are `DOOMED` where the solve has too few digits.
    """
    pomdp = mdp.pomdp
    states = len(pomdp.states)
    points = len(controller.actions) * states
    action_at = {name: at for at, name in enumerate(pomdp.actions)}
    actions = [action_at[name] for name in controller.actions]
    if sum(mdp.moves[action].nnz + states for action in actions) > _MOST_ENTRIES:
        return None
    observation_at = {"": 0} | {name: at for at, name in enumerate(pomdp.observations)}

    def arrivals(observe: Sparse, links: dict[str, int]) -> Sparse:
        """Return each state's chance of each point. What has no link cannot be observed."""
        node = np.full(observe.shape[1], -1)
        node[[observation_at[name] for name in links]] = list(links.values())
        linked = node[observe.indices] >= 0
        state = entry_rows(observe)[linked]
        point = node[observe.indices[linked]] * states + state
        return csr(observe.data[linked], state, point, (states, points))

    moves = [
        mdp.moves[action] @ arrivals(pomdp.observe[action], dict(links))
        for action, links in zip(actions, controller.onward, strict=True)
    ]
    chain = mdp.full.criterion.discount * sparse.vstack(moves, format="csr")
    start = pomdp.start @ arrivals(pomdp.first_or_blank, dict(controller.start))
    ending = mdp.ending[:, actions].T.ravel()
    reward = start @ mdp.chain_values(chain, mdp.reward[:, actions].T.ravel(), ending)
    steps = start @ mdp.chain_values(chain, np.ones(points), ending)
    return float(reward), float(steps)
