"""Between a policy's plain actions and a core's layers of them.

Where a step depends on who was asked, a core has a *layer* of actions for each kind of query, and a
signal opens only its own. A user's policy names just the action, since the signal tells the layer.
"""

from toc_opt.core.dynamics import Dynamics
from toc_opt.core.policy import Policy
from toc_opt.support.arrays import csr, entry_rows


def folded(core: Dynamics, policy: Policy) -> Policy:
    """Return a policy over a core's layers as one over its plain actions."""
    actions = len(core.actions)
    if len(policy.actions) == actions:
        return policy
    choices = policy.choices
    memory, layered = divmod(choices.indices, len(policy.actions))
    columns = memory * actions + layered % actions
    shape = (choices.shape[0], len(policy.memories) * actions)
    return policy.but(
        actions=core.actions, choices=csr(choices.data, entry_rows(choices), columns, shape)
    )


def unfolded(core: Dynamics, policy: Policy) -> Policy:
    """Return a policy over plain actions with each choice in the layer of its signal."""
    if core.signal_layer is None:
        return policy
    _, signals, width = core.shape
    choices = policy.choices
    row = entry_rows(choices)
    memory, action = divmod(choices.indices.astype(int), len(core.actions))
    columns = memory * width + core.layered_action[row % signals, action]
    shape = (choices.shape[0], len(policy.memories) * width)
    return policy.but(
        actions=core.actions * core.layers, choices=csr(choices.data, row, columns, shape)
    )
