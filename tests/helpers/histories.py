"""The best of all policies over a short horizon, by a linear program over every history."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from wide_oracle import wide

RULES = [
    (),
    ("team", "own budget"),
    ("cap", "ask_cost"),
    ("cap_every", "team"),
    ("obey",),
    ("overrides", "max_asks"),
    ("must_ask", "forbidden"),
    ("share limit", "never_ask"),
]


def short(seed, names=(), discount=0.9, family="plain", horizon=3):
    """Return a random problem with a horizon, whose hidden value mostly persists."""
    made = wide(seed, "hidden", discount, names, family)[0]
    for move in (made.move, *(step[0] for step in made.asked.values())):
        stays = np.einsum("suat,uv->suatv", move.sum(axis=4), np.eye(2))
        move[:] = 0.1 * move + 0.9 * stays
    made.options["horizon"] = horizon
    return made


class _SequenceForm:
    """A variable is the chance of a sequence of choices. Those at a decision sum to the last."""

    def __init__(self):
        self.gains = []
        self.uses = []
        self.flow = []
        self.totals = []

    def decision(self, parent):
        row = len(self.totals)
        if parent is not None:
            self.flow.append((-1, row, parent))
        self.totals.append(float(parent is None))
        return row

    def choice(self, decision, gain, use):
        column = len(self.gains)
        self.flow.append((1, decision, column))
        self.gains.append(gain)
        self.uses.append(use)
        return column

    def optimum(self, limits):
        weight, row, column = zip(*self.flow, strict=True)
        shape = (len(self.totals), len(self.gains))
        equations = sparse.csr_array((weight, (row, column)), shape=shape)
        uses = np.transpose(self.uses)
        best = linprog(-np.array(self.gains), uses, limits, equations, self.totals)
        return None if best.status == 2 else -best.fun


def over_histories(made, budget):
    """Return the optimum of all policies, or None if none keeps the limits."""
    program = _SequenceForm()
    clock = (0,) * (1 + len(made.caps))
    waiting = [(None, clock, s, weights) for s, weights in enumerate(made.start) if weights.any()]
    limits = [limit for _, limit in made.amounts(budget, 0, None, None, 0).values()]
    for parent, clock, s, weights in waiting:
        whom_to_ask = program.decision(parent)
        for human in (None, *made.humans):
            later = made.ticked(clock, human)
            if later is None:
                continue
            move, _, reward = made.step(human)
            paid = made.paid(human) * weights.sum()
            asked = program.choice(whom_to_ask, -paid, np.zeros(len(limits)))
            for advice in (0, 1) if human else (None,):
                heard = weights * made.humans[human][s, :, advice] if human else weights
                if not heard.any():
                    continue
                how_to_act = program.decision(asked)
                for action in (a for a in (0, 1) if made.may(s, human, advice, a)):
                    use = [x for x, _ in made.amounts(budget, s, human, advice, action).values()]
                    gain = heard @ reward[s, :, action]
                    taken = program.choice(how_to_act, gain, heard.sum() * np.array(use))
                    arrives = made.discount * np.tensordot(heard, move[s, :, action], 1)
                    if later[0] < made.options["horizon"]:
                        waiting += [(taken, later, t, x) for t, x in enumerate(arrives) if x.any()]
    return program.optimum(limits)
