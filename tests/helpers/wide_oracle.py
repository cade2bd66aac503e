"""Brute force for several humans, caps, the average and awkward numbers.

It shares no computation with the package, and judges policies as their files give them.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import compress, product

import numpy as np
from scipy.optimize import linprog

import toc_opt

_ALMOST_FOR_EVER = 1e-40
"""The chance of ending at each step that stands in for the long run."""


def visits_of(chain, ending, start):
    """Solve by elimination without any subtraction (Grassmann, Taksar and Heyman).

    Every digit is right however rare an event. It is None if the chain may never end.
    """
    chain, ending, start, leaving = chain.copy(), ending.copy(), start.copy(), []
    for k in range(len(start) - 1, -1, -1):
        leaving.append(out := chain[k, :k].sum() + ending[k])
        if not out:
            return None
        ending[:k] += chain[:k, k] * ending[k] / out
        start[:k] += start[k] * chain[k, :k] / out
        chain[:k, :k] += np.outer(chain[:k, k], chain[k, :k] / out)
    visits = np.zeros(len(start))
    for k, out in enumerate(reversed(leaving)):
        visits[k] = (start[k] + visits[:k] @ chain[:k, k]) / out
    return visits


@dataclass
class Judged:
    value: float
    gross: float
    steps: float
    share: float
    slack: dict

    @property
    def feasible(self):
        return min(self.slack.values(), default=0) >= -1e-13


@dataclass
class Wide:
    """Axes: start (s, u), says (s, u, h), move (s, u, a, s, u), end and reward (s, u, a).

    `asked` has the move, end and reward after an ask of each human who changes them. `barred` has
    the (s, human, action) that are forbidden, with "" for nobody. Beside `asked`, the problem
    has no rows for those.
    """

    start: np.ndarray
    humans: dict
    move: np.ndarray
    end: np.ndarray
    reward: np.ndarray
    discount: float | None
    options: dict = field(default_factory=dict)
    own: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    barred: set = field(default_factory=set)

    def step(self, human):
        return self.asked.get(human, (self.move, self.end, self.reward))

    def problem(self):
        def rows(array, *columns):
            cells = (
                np.nonzero(array) if columns[-1] == "probability" else np.nonzero(array == array)
            )
            return dict(
                zip(columns, (*(x.tolist() for x in cells), array[cells].tolist()), strict=True)
            )

        pair, states = ("state", "hidden"), len(self.start)
        transition, rewards = defaultdict(list), defaultdict(list)
        for human in ("", *self.humans) if self.asked else ("",):
            move, end, reward = self.step(human)
            last = np.zeros((*end.shape, 1, self.start.shape[1]))
            last[..., 0, 0] = end
            landing = ("next_state", "next_hidden", "probability")
            moves = rows(np.concatenate([move, last], axis=3), *pair, "action", *landing)
            earned = rows(reward, *pair, "action", "reward")
            for table, part in ((transition, moves), (rewards, earned)):
                who = {"human": [human] * len(part["state"])} if self.asked else {}
                steps = zip(part["state"], part["action"], strict=True)
                kept = [not who or (s, human, a) not in self.barred for s, a in steps]
                for column, cells in (part | who).items():
                    table[column] += compress(cells, kept)
        options = dict(self.options)
        if self.barred:
            always = options.get("forbidden", {}).items()
            barred = {(s, who, a) for s, own in always for a in own for who in ("", *self.humans)}
            cells = map(list, zip(*sorted(barred | self.barred), strict=True))
            options["forbidden"] = dict(zip(("state", "human", "action"), cells, strict=True))
        said = {
            name: rows(says, *pair, "advice", "probability") for name, says in self.humans.items()
        }
        named = {name: {"table": table, **self.own.get(name, {})} for name, table in said.items()}
        return toc_opt.from_frames(
            **({"average": True} if self.discount is None else {"discount": self.discount}),
            start=rows(self.start, *pair, "probability"),
            transition=dict(transition),
            reward=dict(rewards),
            terminal=[states] * (states in transition["next_state"]),
            **({"human": said["human"]} if "human" in said else {"humans": named}),
            **options,
        )

    @property
    def caps(self):
        rules = [(None, self.options), *self.own.items()]
        return [(who, rule["cap"], rule.get("cap_every")) for who, rule in rules if "cap" in rule]

    def ticked(self, clock, human):
        """Return the step and counts after asking a human, or None if that breaks a cap."""
        step, counts = clock[0] + 1, []
        for (who, most, every), count in zip(self.caps, clock[1:], strict=True):
            count += bool(human) and who in (None, human)
            if count > most:
                return None
            counts.append(0 if every and step % every == 0 else count)
        period = np.lcm.reduce([1, *(every or 1 for _, _, every in self.caps)])
        return (step if "horizon" in self.options else int(step % period), *counts)

    def amounts(self, budget, s, human, advice, action):
        """Return what one step adds to each row of the form total <= limit, and those limits."""
        options, asks = self.options, bool(human)
        rows = {"budget": (asks - budget, 0)}
        for name, rule in self.own.items():
            rows[name] = ((human == name) - rule.get("budget", 1), 0)
        if "max_asks" in options:
            rows["max_asks"] = (asks, options["max_asks"])
        for name, group in options.get("groups", {}).items():
            rows[name] = ((s in group["states"]) * (asks - group["budget"]), 0)
        for name, limit in options.get("limits", {}).items():
            step = {"human": human, "advice": advice, "action": action}
            cost = sum(
                row["cost"]
                for row in limit["table"]
                if all(row.get(k, v) == v for k, v in step.items())
            )
            for kind, side in (("at_most", 1), ("at_least", -1)):
                if kind in limit:
                    level, per = side * limit[kind], limit.get("per_step", False)
                    rows[name + kind] = (side * cost - per * level, level * (not per))
        return rows

    def paid(self, human):
        return bool(human) * self.own.get(human, {}).get(
            "ask_cost", self.options.get("ask_cost", 0)
        )

    def may(self, s, human, advice, action):
        options = self.options
        barred = action in options.get("forbidden", {}).get(s, [])
        barred |= (s, human or "", action) in self.barred
        barred |= s in options.get("never_ask" if human else "must_ask", [])
        return not barred and not (options.get("obey") and human and action != advice)

    def signals(self, human, s, u):
        return (
            [(None, 1.0)]
            if not human
            else [(h, p) for h, p in enumerate(self.humans[human][s, u]) if p]
        )

    def judge(self, first, choose, budget):
        """Judge a policy. `choose(memory, clock, s)` maps (human, advice) to its joint chances of
        (action, next memory). Return None if it breaks a hard rule, or never ends.
        """
        clock = (0,) * (1 + len(self.caps))
        start = {
            (m, clock, s, u): p * self.start[s, u]
            for m, p in first.items()
            for s, u in zip(*np.nonzero(self.start), strict=True)
        }
        nodes, index = list(start), {node: at for at, node in enumerate(start)}
        links, ending, earned = defaultdict(float), [], []
        for at, (memory, clock, s, u) in enumerate(nodes):
            rule, ends, here = choose(memory, clock, s), 0.0, 0.0
            for human in {human for human, _ in rule}:
                move, end, rewards = self.step(human)
                for advice, chance in self.signals(human, s, u):
                    for action, then, p in rule[human, advice]:
                        later, p = self.ticked(clock, human), p * chance
                        if later is None or not self.may(s, human, advice, action):
                            return None
                        rows, reward = (
                            self.amounts(budget, s, human, advice, action),
                            rewards[s, u, action],
                        )
                        amounts = [
                            reward - self.paid(human),
                            abs(reward) + self.paid(human),
                            1,
                            bool(human),
                        ]
                        here = here + p * np.array(
                            amounts
                            + [x for x, _ in rows.values()]
                            + [abs(x) for x, _ in rows.values()]
                        )
                        over = later[0] == self.options.get("horizon")
                        ends += p * (1 if over else end[s, u, action])
                        for to in () if over else zip(*np.nonzero(move[s, u, action]), strict=True):
                            if (node := (then, later, *to)) not in index:
                                index[node] = len(nodes)
                                nodes.append(node)
                            links[at, index[node]] += p * move[s, u, action][to]
            ending.append(ends)
            earned.append(here)
        chain = np.zeros((len(nodes),) * 2)
        for link, p in links.items():
            chain[link] = p
        kept, lost = (
            (1, _ALMOST_FOR_EVER) if self.discount is None else (self.discount, 1 - self.discount)
        )
        visits = visits_of(
            kept * chain,
            lost + kept * np.array(ending),
            np.array([start.get(node, 0.0) for node in nodes]),
        )
        if visits is None:
            return None
        value, gross, steps, asks, *totals = (
            visits / visits.sum() if self.discount is None else visits
        ) @ np.array(earned)
        slack = {
            name: (limit - totals[at]) / max(totals[at + len(rows)], abs(limit), 1e-20)
            for at, (name, (_, limit)) in enumerate(rows.items())
        }
        return Judged(value, gross, steps, asks / steps, slack)

    def judge_policy(self, policy, budget):
        """Judge a policy of the package, by the contents of its file."""
        file = policy.to_dict()

        def choose(memory, clock, s):
            if policy.format == 2:
                rule = file["rules"][memory][str(s)]
            else:
                old = file[f"{s}@{clock[0]}" if policy.horizon else str(s)]
                alone, *advised = (
                    [[a, "", p] for a, p in x.items()]
                    for x in (old["alone"], *old["advised"].values())
                )
                rule = {
                    "ask": {"human": old["ask"]},
                    "alone": alone,
                    "advised": {"human": dict(zip(old["advised"], advised, strict=True))},
                }
            parts = {("", None): (1 - sum(rule["ask"].values()), rule["alone"])}
            for human, p in rule["ask"].items():
                parts |= {(human, int(h)): (p, x) for h, x in rule["advised"][human].items()}
            return {
                key: [(int(a), m, p * q) for a, m, q in x]
                for key, (p, x) in parts.items()
                if p > 1e-15 * (not key[0])
            }

        return self.judge(file["start"] if policy.format == 2 else {"": 1.0}, choose, budget)

    def clocks(self):
        clocks = [(0,) * (1 + len(self.caps))]
        for clock in clocks:
            for later in (self.ticked(clock, human) for human in ("", *self.humans)):
                if later and later not in clocks and later[0] != self.options.get("horizon"):
                    clocks.append(later)
        return clocks

    def plans(self, clock, s):
        """Return each way to play one step, as a rule for `judge`."""
        plans, actions = [], range(self.reward.shape[2])
        for human in (name for name in ("", *self.humans) if self.ticked(clock, name)):
            heard = np.flatnonzero(self.humans[human][s].any(axis=0)).tolist() if human else [None]
            open_ = ([a for a in actions if self.may(s, human, h, a)] for h in heard)
            plans += [
                {(human, h): [(a, "", 1.0)] for h, a in zip(heard, plan, strict=True)}
                for plan in product(*open_)
            ]
        return plans

    def best_deterministic(self, budget, most=150):
        """Return the best of all deterministic tables over state and counts, or of a sample."""
        places = list(product(self.clocks(), range(len(self.start))))
        plans = [self.plans(*place) or [{("", None): [(0, "", 1.0)]}] for place in places]
        random, tables = np.random.default_rng(0), product(*plans)
        if np.prod([float(len(own)) for own in plans]) > most:
            tables = ([own[random.integers(len(own))] for own in plans] for _ in range(most))
        best = None
        for table in (dict(zip(places, table, strict=True)) for table in tables):
            judged = self.judge({"": 1.0}, lambda _, clock, s, table=table: table[clock, s], budget)
            if judged and judged.feasible and (best is None or judged.value > best.value):
                best = judged
        return best

    def fresh_optimum(self, budget, draw):
        """Return the optimum of a fresh problem, by an LP with a variable for each whole plan."""
        places = {
            place: at for at, place in enumerate(product(self.clocks(), range(len(self.start))))
        }
        flows, leaves, uses, rewards = [], [], [], []
        for (clock, s), at in places.items():
            for plan in self.plans(clock, s):
                leaving, use, reward = np.eye(len(places))[at], 0.0, 0.0
                flow = leaving.copy()
                for (human, advice), [(action, _, _)] in plan.items():
                    move, _, earned = self.step(human)
                    odds = draw[s] * (self.humans[human][s, :, advice] if human else 1)
                    rows = self.amounts(budget, s, human, advice, action)
                    use = use + odds.sum() * np.array([x for x, _ in rows.values()])
                    reward += odds @ (earned[s, :, action] - self.paid(human))
                    for t, p in enumerate(odds @ move[s, :, action].sum(axis=2)):
                        if (to := (self.ticked(clock, human), t)) in places:
                            flow[places[to]] -= p * (1 if self.discount is None else self.discount)
                for column, entry in zip(
                    (flows, leaves, uses, rewards), (flow, leaving, use, reward), strict=True
                ):
                    column.append(entry)
        flows, leaves, uses, rewards = (np.array(x).T for x in (flows, leaves, uses, rewards))
        start = np.pad(self.start.sum(axis=1), (0, len(places) - len(self.start)))
        if self.discount is None:  # Kallenberg's second flow
            flows, start = (
                np.block([[flows, 0 * flows], [leaves, flows]]),
                np.append(0 * start, start),
            )
            uses, rewards = np.hstack([uses, 0 * uses]), np.append(rewards, 0 * rewards)
        best = linprog(-rewards, uses, [limit for _, limit in rows.values()], flows, start)
        return -best.fun if best.success else None


LIMITS = {
    "action": {
        "table": [{"action": 1, "cost": 1.0}],
        "at_most": 0.55,
        "at_least": 0.2,
        "per_step": True,
    },
    "total": {"table": [{"action": 0, "cost": 1.0}], "at_most": 4.0},
}
OPTIONS = {
    "ask_cost": {"ask_cost": 0.01},
    "max_asks": {"max_asks": 1.0},
    "share limit": {"limits": {"action": LIMITS["action"]}},
    "total limit": {"limits": {"total": LIMITS["total"]}},
    "group": {"groups": {"first": {"states": [0], "budget": 0.2}}},
    "forbidden": {"forbidden": {0: [1]}},
    "must_ask": {"must_ask": [1]},
    "never_ask": {"never_ask": [0]},
    "obey": {"obey": True},
    "deterministic": {"deterministic": True},
    "horizon": {"horizon": 2},
    "cap": {"cap": 1},
    "cap_every": {"cap": 1, "cap_every": 2},
}
TEAM_OPTIONS = ("team", "own budget", "own cap", "overrides")
EFFECTS = ("helps", "hurts", "needs a human", "hands off", "never alone", "rescues")
FAMILIES = ("plain", "ties", "loops", "dead end", "rare", "penalty", "shifted")


def wide(seed, kind, discount=0.9, names=(), family="plain", states=2):
    """Return a random problem with some named options, and its draw if it is fresh.

    A discount of None is the long-run average. Options that contradict it are left out.
    """
    random, sparse = np.random.default_rng(seed), family in ("ties", "loops", "dead end", "rare")

    def distribution(*shape, thin=sparse):
        weights = (
            random.integers(1, 3, shape).astype(float)
            if family == "ties"
            else random.random(shape) + 0.02
        )
        if thin:
            minor = (random.random(shape) < 0.75) & (weights < weights.max(axis=-1, keepdims=True))
            weights = np.where(
                minor, 1e-9 * (family == "rare") * random.integers(0, 2, shape), weights
            )
        return weights / weights.sum(axis=-1, keepdims=True)

    team = any(name in names for name in TEAM_OPTIONS[:3])
    humans = {
        name: np.tile(np.eye(2), (states, 1, 1))
        if kind == "advice"
        else distribution(states, 2, 2, thin=False)
        for name in (("nurse", "doctor") if team else ("human",))
    }
    draw, ends = distribution(states, 2, thin=False), discount == 1
    width = states * (1 if kind == "fresh" else 2)
    start, move = distribution(width), distribution(states, 2, 2, width + ends)
    if family in ("loops", "dead end"):  # one action stays put, or in the last state both do
        for s, u in np.ndindex(states, 2):
            stays = slice(None) if family == "dead end" and s == states - 1 else slice(1)
            move[s, u, stays] = np.eye(width + ends)[s if kind == "fresh" else 2 * s + u]
        start = np.where(np.arange(width) < width / states, start + 0.1, 0)
        start /= start.sum()
        move[0, :, 1] = (
            distribution(2, width + ends, thin=False)
            * (np.arange(width + ends) < width - width / states + (family == "loops") * width)
            + ends * np.eye(width + ends)[-1]
        )
        move /= move.sum(axis=-1, keepdims=True)
    end, move = move[..., width:].sum(axis=-1), move[..., :width]
    if kind == "fresh":
        start, move = start[:, None] * draw, move[..., None] * draw
    reward = (
        random.integers(0, 3, (states, 2, 2)).astype(float)
        if family == "ties"
        else random.random((states, 2, 2))
    )
    reward[:, [0, 1], [0, 1]] += 0.5 * (family != "ties")  # makes the hidden value worth knowing
    if ends and sparse:  # what cannot end at once gains nothing, and perhaps loses nothing
        reward = np.where(end > 0.01, reward, -reward * random.integers(0, 2))
    if family == "penalty":
        reward[random.integers(states), random.integers(2) or slice(None), 1] = -(
            10.0 ** random.choice([7, 11, 18])
        )
    reward += (family == "shifted") * 10.0 ** random.choice([4, 8])
    made = Wide(
        start.reshape(states, 2),
        humans,
        move.reshape(states, 2, 2, states, 2),
        end,
        reward,
        discount,
    )
    for name in (name for name in names if name in OPTIONS):
        if discount is not None or name not in ("horizon", "max_asks"):
            limits = made.options.get("limits", {}) | OPTIONS[name].get("limits", {})
            made.options |= OPTIONS[name] | {"limits": limits}
    if "overrides" in names:
        table = [
            {"human": who, "advice": h, "action": 1 - h, "cost": 1.0}
            for who in humans
            for h in (0, 1)
        ]
        made.options.setdefault("limits", {})["overrides"] = {
            "table": table,
            "at_most": 0.02,
            "per_step": True,
        }
    if "own budget" in names:
        made.own["doctor"] = {"budget": 0.1, "ask_cost": 0.02}
    if "own cap" in names:
        made.own["nurse"] = {"cap": 1, "cap_every": 3}
    _give_effects(made, names, seed, kind, draw)
    return made, draw


def _give_effects(made, names, seed, kind, draw):
    """Let asks change the world. The last human helps, and the first hurts; one may do both."""
    humans = list(made.humans)
    first, last = humans[0], humans[-1]
    for name, human, change in (("hurts", first, -0.2), ("helps", last, 0.3)):
        if name not in names:
            continue
        other, _ = wide(seed + 1 + (change > 0), kind, made.discount, states=len(made.start))
        move = other.move.sum(axis=4, keepdims=True) * draw if kind == "fresh" else other.move
        made.asked[human] = (move, other.end, made.step(human)[2] + change * other.reward)
    if "rescues" in names:  # alone, the agent never leaves the last state, and loses there
        made.asked = {human: tuple(map(np.copy, made.step(human))) for human in humans}
        made.move[-1], made.end[-1], made.reward[-1] = 0, 0, -0.1
        made.move[-1, :, :, -1] = draw[-1] if kind == "fresh" else np.eye(2)[:, None]
    if "needs a human" in names:
        made.barred |= {(s, "", 0) for s in range(len(made.start))}
    if "hands off" in names:  # in one state an ask leaves one action, and in another none
        made.barred |= {(1, first, 1), (0, first, 0), (0, first, 1)}
    if "never alone" in names:
        made.barred |= {(1, "", 0), (1, "", 1)}
