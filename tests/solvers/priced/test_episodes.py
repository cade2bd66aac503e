"""Terminal states and discount 1."""

import numpy as np
import pandas as pd
import pytest
from shared import case

import toc_opt

BACKENDS = ["auto", "dp", "highs", "scip", "local", "cvxpy:CLARABEL"]


def guessing(loop_reward=None, entry=None, self_loop=False):
    """One step in which the advice names the paying action; beside it, perhaps, a loop."""
    moves = [("quiz", action, "end", 1) for action in "ab"] + [
        ("quiz", "c", "end" if entry is None else "loop", 1)
    ]
    rewards = [
        ("quiz", h, a, float(h == a) if a != "c" else entry or 0) for h in "ab" for a in "abc"
    ]
    human = [("quiz", "a", 0.5), ("quiz", "b", 0.5)]
    if loop_reward is not None:
        moves += [("loop", "a", "loop", 1), ("loop", "b", "end", 1), ("loop", "c", "end", 1)]
        rewards += [("loop", "a", action, loop_reward * (action == "a")) for action in "abc"]
        human.append(("loop", "a", 1))
    if self_loop:
        moves += [("end", action, "end", 1) for action in "abc"]

    def table(columns, rows):
        return [dict(zip(columns.split(), row, strict=True)) for row in rows]

    return toc_opt.from_frames(
        discount=1,
        terminal=["end"],
        start={"state": ["quiz"], "probability": [1]},
        human=table("state advice probability", human),
        transition=table("state action next_state probability", moves),
        reward=table("state advice action reward", rewards),
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "extras",
    [{}, {"self_loop": True}, {"loop_reward": 0}, {"loop_reward": -0.001}, {"loop_reward": 5}],
)
def test_neither_terminal_states_nor_unreachable_loops_pad_the_budget(backend, extras):
    solution = toc_opt.solve(guessing(**extras), 0.2, backend)
    assert solution.value == pytest.approx(0.5 + 0.5 * 0.2)
    assert solution.status == "optimal" or backend == "local"


def test_a_loop_that_gains_is_refused_by_name():
    with pytest.raises(toc_opt.InputError, match=r"for ever.*'loop'"):
        toc_opt.solve(guessing(0.1, entry=-1))


@pytest.mark.parametrize(
    ("backend", "deterministic"),
    [("auto", True), ("auto", False), ("highs", False), ("scip", False), ("cvxpy:CLARABEL", False)],
)
@pytest.mark.parametrize(
    ("name", "right"), [("free-loop", 1), ("avoidable-trap", -4), ("room-wall", -12)]
)
def test_free_loops_dead_ends_and_walls_are_solved(backend, deterministic, name, right):
    solution = toc_opt.solve(
        toc_opt.with_rules(case(name), deterministic=deterministic), 0.3, backend
    )
    assert (solution.status, solution.value) == ("optimal", pytest.approx(right))


def test_a_start_that_cannot_surely_end_names_the_trap():
    with pytest.raises(toc_opt.InputError, match=r"sure to end.*'pit'"):
        toc_opt.solve(toc_opt.with_rules(case("avoidable-trap"), forbidden={"s": ["safe"]}))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Taxi", {}), ("FrozenLake", {}), ("FrozenLake", {"map_name": "8x8"}), ("CliffWalking", {})],
)
def test_gymnasiums_tasks_have_the_values_that_iteration_gives(name, arguments):
    gymnasium = pytest.importorskip("gymnasium")
    version = max(key for key in gymnasium.registry if key.startswith(f"{name}-"))
    world = gymnasium.make(version, **arguments).unwrapped
    steps = pd.DataFrame(
        [
            (s, a, -1 if over else t, p, p * r)
            for s, row in world.P.items()
            for a, outcomes in row.items()
            for p, t, r, over in outcomes
        ],
        columns=["state", "action", "next_state", "probability", "reward"],
    )
    values = np.zeros(len(world.P) + 1)
    cell, onward, chance, earned = (
        steps.state * len(world.P[0]) + steps.action,
        *(steps[c].to_numpy() for c in steps.columns[2:]),
    )
    for _ in range(3000):
        values[:-1] = (
            np.bincount(cell.to_numpy(), earned + chance * values[onward])
            .reshape(len(world.P), -1)
            .max(axis=1)
        )
    problem = toc_opt.from_frames(
        discount=1,
        terminal=[-1],
        start={"state": list(world.P), "probability": world.initial_state_distrib},
        human=[{"state": s, "advice": 0, "probability": 1} for s in world.P],
        transition=steps.groupby(
            ["state", "action", "next_state"], as_index=False
        ).probability.sum(),
        reward=steps.groupby(["state", "action"], as_index=False).reward.sum(),
    )
    solution = toc_opt.solve(problem, 0.3)
    assert (solution.status, solution.ask_share) == ("optimal", 0)
    assert solution.value == pytest.approx(world.initial_state_distrib @ values[:-1], rel=1e-7)


def test_a_rare_exit_keeps_its_digits():
    solution = toc_opt.solve(case("rare-exit"))
    assert (solution.status, solution.value) == ("optimal", pytest.approx(-1e9, rel=1e-12))


@pytest.mark.parametrize("backend", ["auto", "dp", "highs", "scip"])
def test_a_loop_that_could_be_entered_but_is_not_pads_nothing(backend):
    solution = toc_opt.solve(guessing(-0.001, entry=-1), 0.2, backend)
    assert solution.value == pytest.approx(0.6)
    assert solution.ask_share <= 0.2
    # Entering it very rarely, for very long, would earn four more steps for 0.004.
    assert solution.status == "feasible"
    assert solution.bound >= 1 - 0.004 - 1e-9


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_costly_loop_is_an_ordinary_choice(backend):
    solution = toc_opt.solve(guessing(-1, entry=-1), 0.2, backend)
    assert solution.value == pytest.approx(0.6)
    assert solution.status == "optimal" or backend == "local"


def test_a_policy_that_never_ends_has_no_value():
    problem = guessing(-1, entry=-1)
    stuck = toc_opt.Policy(
        problem.states,
        problem.advice,
        problem.actions,
        [0, 0],
        [[0, 0, 1], [1, 0, 0]],
        [[[1, 0, 0]] * 2] * 2,
    )
    with pytest.raises(toc_opt.InputError, match=r"never ends.*'loop'"):
        toc_opt.evaluate(problem, stuck)
