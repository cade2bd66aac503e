"""Problems written by factors, against the flat tables that plain loops make of them."""

import pickle
import tomllib
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from shared import MODELS, case, edited

import toc_opt
from toc_opt import InputError

MACHINE = MODELS / "machine.toml"


def numbers(problem, rename=lambda label: label):
    """Return every number of a problem under its labels, with arrivals spelled out as pairs."""
    pairs = [
        (rename(problem.states[s]), problem.hidden[h])
        for s, h in zip(problem.pair_state, problem.pair_hidden, strict=True)
    ]
    moves = problem.transition.toarray()
    if problem.draw is not None:
        moves = moves[:, problem.pair_state] * problem.draw
    moves = np.hstack([moves, problem.ending.toarray()])
    cells = list(product(pairs, problem.actions))
    parts = {
        "start": (pairs, problem.initial),
        "reward": (cells, problem.reward),
        "says": (product(pairs, problem.queries.signals()[1:]), problem.says),
        "move": (product(cells, [*pairs, *problem.terminal]), moves),
    }
    return {
        (name, key): x
        for name, (keys, values) in parts.items()
        for key, x in zip(keys, values.ravel().tolist(), strict=True)
        if x
    }


def table(columns, *rows):
    return pd.DataFrame(rows, columns=columns.split())


def machine(**changes):
    document = tomllib.loads(MACHINE.read_text())

    def frame(entry):
        return pd.DataFrame(entry["rows"], columns=entry["columns"])

    parts = {key: frame(document[key]) for key in ("start", "human", "reward")}
    parts["next"] = {name: frame(entry) for name, entry in document["next"].items()}
    return parts | {"discount": 0.95, "factors": document["factors"]} | changes


def test_the_factored_file_has_the_flat_files_numbers_and_value():
    factored, flat = case("wear-10x6-factors"), case("wear-10x6")
    expected = numbers(flat, lambda label: label.replace("-", "/"))
    assert numbers(factored) == pytest.approx(expected, abs=1e-12)
    assert factored.factors.names == ("gauge", "load")
    assert factored.states[:3] == ("gauge0/load0", "gauge0/load1", "gauge1/load0")
    policy = toc_opt.solve(factored, 0.1, "local", options={"starts": 2}).policy
    renamed = policy.but(states=tuple(state.replace("/", "-") for state in policy.states))
    assert toc_opt.evaluate(factored, policy).value == pytest.approx(
        toc_opt.evaluate(flat, renamed).value, rel=1e-10
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_factors_multiply_out_as_loops_do(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("toc_opt.problems.stages._MOST_AT_ONCE", 7)
        monkeypatch.setattr("toc_opt.problems.stages._MOST_SINGLY", 0)
        monkeypatch.setattr("toc_opt.problems.process._PAIRS_PER_ROUND", 3)
    random, names, fresh = np.random.default_rng(seed), ["a", "b", "h", "k"], seed % 4 < 2
    values = {name: [f"{name}{at}" for at in range(3 - (name > "a"))] for name in names}
    values |= {f"next_{name}": values[name] for name in names}
    values |= {"action": ["go", "stay"], "advice": ["yes", "no"]}

    def some(candidates):
        return [name for name in candidates if random.random() < 0.5]

    def drawn(parents, output):
        rows = {}
        for given in product(*(values[name] for name in parents)):
            weights = random.random(len(values[output])) * (
                random.random(len(values[output])) < 0.6
            )
            weights[random.integers(len(weights))] += 0.2
            rows |= {
                (*given, x): p for x, p in zip(values[output], weights / weights.sum(), strict=True)
            }
        return [*parents, output], rows

    def at(small, world):
        return small[1][tuple(world[name] for name in small[0])]

    def frame(small, number="probability"):
        return table(" ".join([*small[0], number]), *((*key, x) for key, x in small[1].items()))

    order, moves = names if fresh else list(random.permutation(names)), {}
    for place, name in enumerate(order):
        present = [] if fresh and name in "hk" else [*names, "action"]
        moves[name] = drawn(some(present + [f"next_{x}" for x in order[:place]]), f"next_{name}")
    human, reward = drawn(some(names), "advice"), drawn(some(names), "action")
    first, ends = ("a0", "b0", "h1", "k0"), seed % 3 == 0
    expected, pairs = {("start", ("a0/b0", "h1/k0")): 1.0}, [first]
    for pair in pairs:
        here, world = ("/".join(pair[:2]), "/".join(pair[2:])), dict(zip(names, pair, strict=True))
        for advice in values["advice"]:
            expected["says", (here, ("human", advice))] = at(human, world | {"advice": advice})
        for action, then in product(values["action"], product(*(values[x] for x in names))):
            full = world | {"action": action} | {f"next_{x[0]}": x for x in then}
            expected["reward", (here, action)] = at(reward, full)
            chance, ended = np.prod([at(x, full) for x in moves.values()]), ends and then[0] == "a2"
            there = "/".join(then[:2]) if ended else ("/".join(then[:2]), "/".join(then[2:]))
            key = "move", ((here, action), there)
            expected[key] = expected.get(key, 0) + chance
            pairs += [then] * bool(chance and not ended and then not in pairs)
    problem = toc_opt.from_frames(
        discount=0.9,
        factors={"seen": names[:2], "hidden": names[2:]},
        start=table("a b h k probability", (*first, 1)),
        next={name: frame(small) for name, small in moves.items()},
        human=frame(human),
        reward=frame(reward, "reward"),
        terminal={"a": "a2"} if ends else [],
    )
    assert problem.pairs == len(pairs)
    assert numbers(problem) == pytest.approx({key: x for key, x in expected.items() if x})


def flags(count, move):
    names = [f"flag{at}" for at in range(count)]
    return toc_opt.from_frames(
        discount=0.5,
        factors={"seen": names},
        start={name: [int(name == "flag0")] for name in names} | {"probability": [1]},
        next={name: move(name, names[at - 1]) for at, name in enumerate(names)},
        reward=table("flag0 action reward", (0, "wait", 0), (1, "wait", 1)),
    )


def test_only_what_can_be_reached_is_built():
    ring = flags(
        70, lambda name, last: table(f"{last} next_{name} probability", (0, 0, 1), (1, 1, 1))
    )
    assert len(ring.states) == 70
    assert toc_opt.solve(ring).value == pytest.approx(1 / (1 - 0.5**70))


@pytest.mark.parametrize("count", [14, 24, 70])
def test_a_product_that_is_too_large_is_refused_unbuilt(count):
    with pytest.raises(InputError, match="over the limit of 100,000,000"):
        flags(count, lambda name, _: table(f"next_{name} probability", (0, 0.5), (1, 0.5)))


def test_numbers_are_ordered_by_size_unless_an_order_is_given():
    parts = machine()
    parts["next"]["gauge"] = parts["next"]["gauge"][::-1]
    assert toc_opt.from_frames(**parts).factors.values == (("1", "2", "3", "4"), ("light", "heavy"))
    parts["factors"]["values"] = {"load": ["heavy", "light"]}
    assert toc_opt.from_frames(**parts).states[:2] == ("1/heavy", "1/light")


RULES = {
    "must_ask": {"gauge": 4, "load": "heavy"},
    "never_ask": [{"gauge": [1, 2], "load": "light"}, "3/light"],
    "groups": {"heavy": {"states": ["load=heavy"], "budget": 0.5}},
    "forbidden": {"gauge": [1], "action": ["service"]},
    "ask_cost": {"load": ["heavy"], "cost": [2]},
    "limits": {
        "scrap": {"table": {"wear": ["worn"], "action": ["run"], "cost": [1]}, "at_most": 9},
        "calls": {"table": {"gauge": [3], "human": ["human"], "cost": [1]}, "at_most": 9},
    },
}


def check_rules(problem):
    rules = problem.rules

    def states(mask):
        return set(np.array(problem.states)[mask])

    heavy = {f"{gauge}/heavy" for gauge in "1234"}
    assert states(rules.must_ask) == {"4/heavy"}
    assert states(rules.never_ask) == {"1/light", "2/light", "3/light"}
    assert states(rules.groups[0].members) == states(rules.ask_cost == 2) == heavy
    assert (states(rules.forbidden[:, 1]), rules.forbidden.sum()) == ({"1/light", "1/heavy"}, 2)
    worn = np.array(problem.hidden)[problem.pair_hidden] == "worn"
    assert (rules.limits[0].cost == np.outer(worn, [1, 0])).all()
    assert states(problem.pair_state[rules.limits[1].cost.any(axis=(1, 2))]) == {
        "3/light",
        "3/heavy",
    }


def test_rules_pick_states_by_factor():
    check_rules(toc_opt.from_frames(**machine(), **RULES))
    check_rules(toc_opt.with_rules(toc_opt.load(MACHINE), **RULES))


def test_files_and_flags_pick_states_by_factor(run, tmp_path):
    text = MACHINE.read_text().replace("budget = 0.1", "never_ask.gauge = [1, 2]")
    text += '[forbidden]\ncolumns = ["load", "action"]\nrows = [["heavy", "service"]]\n'
    (path := tmp_path / "ruled.toml").write_text(text)
    added = "--must-ask", "gauge=4,load=light", "--forbidden", "gauge=1", "service"
    rules = run("solve", path, *added, "--backend", "local", "--json")["policy"]
    assert [rules[state]["ask"] for state in ("2/light", "4/light")] == [0, 1]
    assert rules["4/heavy"]["alone"] == rules["1/light"]["alone"] == {"run": 1}


def test_a_forbidden_action_needs_no_rows():
    parts = machine()
    wear = parts["next"]["wear"]
    parts["next"]["wear"] = wear[(wear.action == "run") | (wear.load == "light")]
    with pytest.raises(InputError, match=r"next.wear: no row for load 'heavy', wear 'new', action"):
        toc_opt.from_frames(**parts)
    rule = {"load": ["heavy"], "action": ["service"]}
    problem = toc_opt.from_frames(**parts, forbidden=rule)
    assert (problem.defined == problem.allowed[problem.pair_state]).all()


def test_a_saved_problem_stays_factored_until_its_numbers_change(tmp_path):
    humans = {"one": machine()["human"], "two": {"table": machine()["human"], "budget": 0.1}}
    problem = toc_opt.from_frames(
        **machine(human=None), humans=humans | {"human": humans["one"]}, **RULES
    )
    changed = replace(problem, reward=problem.reward + 1)
    for given, small in [(pickle.loads(pickle.dumps(problem)), True), (changed, False)]:
        toc_opt.save(given, path := tmp_path / "saved.toml")
        loaded = toc_opt.load(path)
        assert ("[next.wear]" in path.read_text()) == small
        assert numbers(loaded) == pytest.approx(numbers(given))
        assert (loaded.factors, loaded.hidden_factors) == (given.factors, given.hidden_factors)
        assert loaded.rules.humans == given.rules.humans
        check_rules(loaded)


def test_a_flat_table_may_have_a_column_for_each_factor():
    problem = toc_opt.from_frames(
        discount=0.5,
        factors={"seen": ["Room", "door"]},
        start=table("room door probability", ("hall", "shut", 1)),
        transition=table(
            "room door action next_room next_door probability",
            ("hall", "shut", "push", "hall", "open", 1),
            ("hall", "open", "push", "hall", "open", 1),
        ),
        reward=table("state action reward", ("hall/shut", "push", 0), ("hall/open", "push", 1)),
    )
    assert problem.state_columns["door"].tolist() == ["shut", "open"]
    assert toc_opt.solve(problem).value == pytest.approx(1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"load", "wear", "next_wear"', '"next_gauge", "wear", "next_wear"', "unknown next_gauge"),
        ('["wear", "advice"', '["waer", "advice"', "unknown column 'waer'; did you mean 'wear'"),
        ('["worn", "run", 0.05]', '["wron", "run", 0.05]', "did you mean 'worn'"),
        ('"heavy", "heavy", 0.6]', '"heavy", "heavy", 0.5]', "load 'heavy' sum to 0.9"),
        ('"heavy", "heavy", 0.6]', '"heavy", "light", 0.6]', "a duplicate"),
        ('"light", "heavy", 0.3]', '"light", "haevy", 0.3]', "'haevy'.*did you mean 'heavy'"),
        ('["used", "run", 4, ""],', "", "reward: no row for wear 'used', action 'run'"),
        ("[next.load]", "[next.lode]", "unknown factor 'lode'"),
        ('["gauge", "load"]', '["gauge", "load", "shift"]', "'next.shift' is missing"),
        ('["gauge", "load"]', '["gauge", "action"]', "meaning of its own"),
        ('["load", "wear", "probability"]', '["remarks", "wear", "probability"]', "first value"),
        ("budget = 0.1", 'must_ask.wear = "worn"', "unknown seen factor 'wear'"),
        ("budget = 0.1", "must_ask.gauge = 5", "unknown gauge '5'"),
        ("budget = 0.1", 'terminal.load = "light"', "starts in a terminal state"),
    ],
)
def test_faults_are_named(old, new, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        toc_opt.load(edited(tmp_path, old, new, source=MACHINE))


def test_a_cycle_is_named():
    parts = machine()
    parts["next"]["wear"] = table(
        "next_gauge next_wear probability", *((g, "new", 1) for g in "1234")
    )
    parts["next"]["gauge"] = table(
        "next_wear next_gauge probability", *(("new", g, 0.25) for g in "1234")
    )
    parts |= {"human": None, "reward": table("action reward", ("run", 1))}
    with pytest.raises(InputError, match="next_gauge depends on next_wear depends on next_gauge"):
        toc_opt.from_frames(**parts)


def test_a_process_that_spreads_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("toc_opt.problems.stages.MOST_PAIRS", 20)
    with pytest.raises(InputError, match="over 20 pairs"):
        toc_opt.load(MACHINE)
