"""Plans for the tests of the dispatcher, made at free asks so that nothing is simulated."""

import dataclasses
import functools
import itertools

import numpy as np
import pandas as pd
from shared import case

import toc_opt
from toc_opt.fleets.plan_file import StoredPlan
from toc_opt.fleets.rules import candidates
from toc_opt.fleets.units import UnitModel

ACCURACY = 0.9
WEAR = 0.2


def frame(columns, rows):
    return pd.DataFrame(list(rows), columns=columns.split())


def pump(states=("low", "high"), actions=("run", "fix"), advice=("fine", "worn"), **options):
    """A pump that is good or bad, at first evenly. Its states come at random and tell nothing."""
    run, fix = actions
    hidden = ("good", "bad")
    turns_bad = {("good", run): WEAR, ("bad", run): 1, ("good", fix): 0, ("bad", fix): 0}
    earns = {("good", run): 1, ("bad", run): -1, ("good", fix): 0, ("bad", fix): 0}
    pairs = list(itertools.product(states, hidden))
    moves = [
        (state, *choice, after, value, (bad if value == "bad" else 1 - bad) / len(states))
        for state in states
        for choice, bad in turns_bad.items()
        for after, value in pairs
    ]
    says = [
        (state, value, word, ACCURACY if hidden.index(value) == at else 1 - ACCURACY)
        for state, value in pairs
        for at, word in enumerate(advice)
    ]
    rewards = [
        (state, *choice, reward * (1 + at))
        for at, state in enumerate(states)
        for choice, reward in earns.items()
    ]
    return toc_opt.from_frames(
        discount=0.5,
        start=frame("state hidden probability", [(*pair, 1 / len(pairs)) for pair in pairs]),
        human=frame("state hidden advice probability", says),
        transition=frame("state hidden action next_state next_hidden probability", moves),
        reward=frame("state hidden action reward", rewards),
        **options,
    )


def plan_of(capacity, **kinds):
    """Return the plan for kinds that are each given as a problem and a count."""
    fleet = toc_opt.Fleet([toc_opt.Kind(name, *kind) for name, kind in kinds.items()], capacity)
    units = [UnitModel.of(kind, fleet.humans) for kind in fleet.kinds]
    rule = candidates(units, np.zeros((1, len(fleet.humans))))[0]
    return StoredPlan.of(fleet, units, rule)


@functools.cache
def pumps():
    """Three pumps and one human."""
    return plan_of(1, pump=(pump(), 3))


@functools.cache
def ward():
    """Two humans, and units that end, beside pumps with a cap and a human of their own."""
    capacity = {"junior": 2, "senior": 1, "human": 1}
    beds = dataclasses.replace(case("team-episodic-5x2"), discount=0.5)
    return plan_of(capacity, bed=(beds, 4), pump=(pump(cap=2), 2))


def play(dispatcher, steps, seed, between=lambda dispatcher: dispatcher):
    """Run the ward on random states and advice, and return all that the dispatcher said.

    After each call, the dispatcher is replaced by what `between` makes of it.
    """
    random = np.random.default_rng(seed)
    bed, pump_labels = ward().kinds
    kinds = [bed] * 4 + [pump_labels] * 2
    words = {
        human: advice
        for kind in ward().kinds
        for human, advice in zip(kind.queries.humans, kind.queries.advice, strict=True)
    }
    said = []
    for step in range(steps):
        states = [str(random.choice(kind.states)) for kind in kinds]
        states[0] = "done" if step >= 2 else states[0]
        capacity = {"junior": int(random.integers(3))}
        asked = dispatcher.ask(states, capacity=capacity)
        dispatcher = between(dispatcher)
        said += [asked, dispatcher.ranking.to_dict("list"), dispatcher.belief(5)]
        actions = dispatcher.act([human and str(random.choice(words[human])) for human in asked])
        dispatcher = between(dispatcher)
        said += [actions, dispatcher.belief(1)]
    return said
