"""Small dense problems and brute force, sharing no computation with the package."""

from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import minimize

import toc_opt

KINDS = ("fresh", "advice", "hidden")


@dataclass
class Dense:
    """Axes: start (s, u), human (s, u, h), move (s, u, a, s, u), reward (s, u, a)."""

    start: np.ndarray
    human: np.ndarray
    move: np.ndarray
    reward: np.ndarray
    discount: float
    options: dict = field(default_factory=dict)

    def problem(self, payoff="reward"):
        states, hidden, actions = self.reward.shape
        ending = 1 - self.move.sum(axis=(3, 4))
        ends = ending.max() > 1e-12

        def padded(array):
            return np.concatenate([array, np.zeros_like(array[:1])]) if ends else array

        move = self.move
        if ends:
            last = np.zeros((states, hidden, actions, 1, hidden))
            last[..., 0, 0] = np.maximum(ending, 0)
            move = np.concatenate([move, last], axis=3)
        return toc_opt.from_arrays(
            discount=self.discount,
            start=padded(self.start),
            human=padded(self.human),
            transition=padded(move),
            terminal=[states] * int(ends),
            **{payoff: padded(self.reward)},
            **self.options,
            axes={
                "start": "state hidden",
                "human": "state hidden advice",
                payoff: "state hidden action",
                "transition": "state hidden action next_state next_hidden",
            },
            labels={"action": range(actions)},
        )

    def occupation(self, ask, alone, advised):
        """Return the occupation of (s, u, a), and the asks in each state."""
        heard = np.einsum("suh,sha->sua", self.human, advised)
        acting = (1 - ask)[:, None, None] * alone[:, None] + ask[:, None, None] * heard
        chain = np.einsum("sua,suatv->sutv", acting, self.move).reshape(self.start.size, -1)
        visits = np.linalg.solve(
            np.eye(len(chain)) - self.discount * chain.T, self.start.ravel()
        ).reshape(self.start.shape)
        return visits[:, :, None] * acting, visits.sum(axis=1) * ask

    def judge(self, rules, budget):
        """Return a policy's value, its share, and the slack in each constraint."""
        occupation, asks = self.occupation(*rules)
        steps, options = occupation.sum(axis=(1, 2)), self.options
        slack = [budget * steps.sum() - asks.sum(), options.get("max_asks", 1e9) - asks.sum()]
        for group in options.get("groups", {}).values():
            slack.append(
                group["budget"] * steps[group["states"]].sum() - asks[group["states"]].sum()
            )
        for limit in options.get("limits", {}).values():
            used = occupation.sum(axis=(0, 1))[limit["table"]["action"]] @ limit["table"]["cost"]
            slack += [limit.get("at_most", 1e9) - used, used - limit.get("at_least", -1e9)]
        value = (occupation * self.reward).sum() - options.get("ask_cost", 0) * asks.sum()
        return value, asks.sum() / steps.sum(), np.array(slack)

    def rules(self, policy):
        """Return a package policy as arrays in this problem's order."""
        states, _, actions = self.reward.shape
        by_state = policy.to_dict()
        table = [by_state[str(s)] for s in range(states)]

        def vector(choice):
            return [choice.get(str(a), 0.0) for a in range(actions)]

        advised = [
            [vector(rule["advised"].get(str(h), rule["alone"])) for h in range(self.human.shape[2])]
            for rule in table
        ]
        return (
            np.array([rule["ask"] for rule in table]),
            np.array([vector(rule["alone"]) for rule in table]),
            np.array(advised),
        )

    def choices(self, state):
        """Return each deterministic (ask, action alone, actions advised) that a state allows."""
        options, advice = self.options, self.human.shape[2]
        actions = [
            a
            for a in range(self.reward.shape[2])
            if a not in options.get("forbidden", {}).get(state, [])
        ]
        plans = [
            plan
            for plan in product(actions, repeat=advice)
            if not options.get("obey") or plan == tuple(range(advice))
        ]
        alone = [(0, a, (a,) * advice) for a in actions] * (
            state not in options.get("must_ask", [])
        )
        return alone + [(1, actions[0], plan) for plan in plans] * (
            state not in options.get("never_ask", [])
        )

    def mixed(self, weights):
        """Return the policy that draws each state's deterministic choice with these weights."""
        rules = []
        for state, own in enumerate(weights):
            ask, alone, advised = _indicators(tuple(self.choices(state)), self.reward.shape[2])
            silent = own * (1 - ask) + 1e-300
            asking = own * ask + 1e-300
            share = own @ ask / own.sum()
            rules.append(
                (share, (silent / silent.sum()) @ alone, (asking / asking.sum()) @ advised)
            )
        return tuple(map(np.array, zip(*rules, strict=True)))

    def deterministic(self):
        """Yield the weights of every deterministic policy."""
        yield from product(*(np.eye(len(self.choices(s))) for s in range(len(self.start))))

    def best_deterministic(self, budget):
        judged = [self.judge(self.mixed(weights), budget) for weights in self.deterministic()]
        return max((value for value, _, slack in judged if slack.min() >= -1e-11), default=-np.inf)

    def best_found(self, budget, starts=4):
        """Return the best of all deterministic policies and of some climbs by SciPy's SLSQP."""
        best, random = self.best_deterministic(budget), np.random.default_rng(0)
        edges = np.cumsum([len(self.choices(s)) for s in range(len(self.start))])
        scale = np.abs(self.reward).max() or 1.0

        @cache  # SLSQP asks for the objective and the constraints at the same points
        def judged_at(point):
            weights = np.split(np.maximum(point, 0) + 1e-14, edges[:-1])
            return self.judge(self.mixed(weights), budget)

        def judged(flat):
            return judged_at(tuple(flat))

        for _ in range(0 if self.options.get("deterministic") else starts):
            found = minimize(
                lambda x: -judged(x)[0] / scale,
                random.random(edges[-1]),
                method="SLSQP",
                bounds=[(0, 1)] * edges[-1],
                constraints={"type": "ineq", "fun": lambda x: np.minimum(judged(x)[2], 1e3) - 1e-8},
                options={"maxiter": 40, "ftol": 1e-9},
            )
            value, _, slack = judged(found.x)
            best = max(best, value) if slack.min() >= 0 else best
        return best


@cache
def _indicators(choices, actions):
    """Return whether each choice asks, its action alone, and its action for each piece of advice.

    The shapes are (choices,), (choices, actions) and (advice, choices, actions).
    """
    ask, alone, advised = map(np.array, zip(*choices, strict=True))
    unit = np.eye(actions)
    return ask, unit[alone], unit[advised.T]


def dense(seed, kind, states=2, discount=0.9, sparse=False, ties=False, **options):
    """Return a random problem with two actions. At discount 1 each step may end the episode."""
    random = np.random.default_rng(seed)

    def distribution(*shape):
        weights = (
            random.integers(1, 3, shape).astype(float) if ties else random.random(shape) + 0.02
        )
        if sparse:
            weights *= (random.random(shape) < 0.4) | (
                weights == weights.max(axis=-1, keepdims=True)
            )
        return weights / weights.sum(axis=-1, keepdims=True)

    human = np.tile(np.eye(2), (states, 1, 1)) if kind == "advice" else distribution(states, 2, 2)
    if kind == "fresh":
        draw = distribution(states, 2)
        start, move = (
            distribution(states)[:, None] * draw,
            distribution(states, 2, 2, states)[..., None] * draw,
        )
    else:
        start, move = (
            distribution(2 * states).reshape(states, 2),
            distribution(states, 2, 2, 2 * states).reshape(states, 2, 2, states, 2),
        )
    if discount == 1:
        move = move * random.uniform(0.5, 0.95, (states, 2, 2, 1, 1))
    reward = (
        random.integers(0, 3, (states, 2, 2)).astype(float)
        if ties
        else random.random((states, 2, 2))
    )
    return Dense(start, human, move, reward, discount, options)


def assert_honest(made, solution, budget):
    """Check that value and share are the policy's own, and that it keeps every rule."""
    rules = made.rules(solution.policy)
    value, share, slack = made.judge(rules, budget)
    scale = np.abs(made.reward).max()
    assert abs(value - solution.value) <= 1e-9 * max(abs(value), scale)
    assert abs(share - solution.ask_share) <= 1e-9
    assert solution.ask_share <= budget + 1e-12
    assert slack.min() >= -1e-9 / max(1 - made.discount, 0.01 * (made.discount == 1))
    ask, alone, advised = rules
    options = made.options
    assert (ask[options.get("must_ask", [])] == 1).all()
    assert (ask[options.get("never_ask", [])] == 0).all()
    for state, actions in options.get("forbidden", {}).items():
        assert not alone[state, actions].any()
        assert not advised[state][:, actions].any()
    if options.get("obey"):
        assert (advised[ask > 0] == np.eye(2)).all()
    if options.get("deterministic"):
        assert all(np.isin(part, (0, 1)).all() for part in rules)
