"""Stating problems whose moves, rewards and forbidden actions depend on who was asked."""

import numpy as np
import pandas as pd
import pytest

import toc_opt
from toc_opt import InputError
from toc_opt.policies.fingerprints import differing_parts, fingerprint
from toc_opt.problems.build import SCHEMAS
from toc_opt.problems.option_reading import with_added
from toc_opt.tables.read import from_rows

WHO = ["", "near", "far"]
CLASSES = ["fresh", "persistent advice", "persistent hidden"]


def table(columns, *rows):
    return pd.DataFrame(rows, columns=columns.split())


def random_arrays(kind, seed=0):
    """Return the arguments of `from_arrays` for 3 states, 2 hidden values and 2 actions."""
    random = np.random.default_rng(seed)
    hidden = "advice" if kind == "persistent advice" else "hidden"
    queries = 2 if kind == "persistent advice" else 3
    cells = (3, 2, queries, 2)
    step = f"state {hidden} human action"
    parts = {
        "discount": 0.9,
        "start": random.dirichlet(np.ones(6)).reshape(3, 2),
        "reward": random.random(cells),
        "transition": random.dirichlet(np.ones(6), cells).reshape(*cells, 3, 2),
    }
    axes = {
        "start": f"state {hidden}",
        "reward": step,
        "transition": f"{step} next_state next_{hidden}",
    }
    if hidden == "hidden":
        parts["humans"] = {name: random.dirichlet([1, 1], (3, 2)) for name in WHO[1:]}
        axes["human"] = "state hidden advice"
    if kind == "fresh":
        parts["hidden"] = random.dirichlet([1, 1], 3)
        parts["start"] = parts["start"].sum(axis=-1)
        parts["transition"] = parts["transition"].sum(axis=-1)
        axes |= {"start": "state", "transition": f"{step} next_state"}
    return parts | {"axes": axes}


def robot(**changes):
    """A robot that stays stuck unless `near` or `far` frees it. It earns 1 while it moves."""
    moves = [("moving", who, to, 0.5) for who in WHO for to in ("moving", "stuck")]
    moves += [("stuck", who, "moving" if who else "stuck", 1) for who in WHO]
    says = table("state hidden advice probability", ("moving", 0, "go", 1), ("stuck", 0, "go", 1))
    parts = {
        "discount": 0.5,
        "start": table("state probability", ("stuck", 1)),
        "hidden": says.drop(columns="advice"),
        "humans": {"near": says, "far": says},
        "transition": table("state human next_state probability", *moves),
        "reward": table(
            "state action reward",
            *[("moving", "go", 1), ("moving", "wait", 0), ("stuck", "go", 0), ("stuck", "wait", 0)],
        ),
    }
    return parts | changes


ALWAYS_FREED = 0.8
"""The value of v(stuck) = v(moving) / 2 and v(moving) = 1 + (v(moving) + v(stuck)) / 4."""


def value(problem, **settings):
    return toc_opt.solve(problem, **settings).value


def same_numbers(one, other):
    return not differing_parts(fingerprint(one), fingerprint(other))


@pytest.mark.parametrize("kind", CLASSES)
def test_arrays_keep_their_numbers_through_saving(kind, tmp_path):
    parts = random_arrays(kind)
    toc_opt.save(toc_opt.from_arrays(**parts), tmp_path / "saved.toml")
    problem = toc_opt.load(tmp_path / "saved.toml")
    assert toc_opt.problem_class(problem) == kind
    assert problem.query_layer.tolist() == list(range(len(problem.queries)))
    assert problem.reward.ravel() == pytest.approx(parts["reward"].ravel())
    assert problem.transition.toarray().ravel() == pytest.approx(parts["transition"].ravel())


def test_labels_give_the_human_axis_another_order():
    parts = random_arrays("fresh")
    turned = {key: parts[key][:, :, ::-1] for key in ("transition", "reward")}
    problem = toc_opt.from_arrays(**parts | turned, labels={"human": ["far", "near", None]})
    assert same_numbers(problem, toc_opt.from_arrays(**parts))


def test_fingerprint_tells_who_has_which_rows_but_not_the_order_of_humans():
    parts = random_arrays("fresh")
    problem = toc_opt.from_arrays(**parts)
    swapped = toc_opt.from_arrays(**parts | {"reward": parts["reward"][:, :, [0, 2, 1]]})
    assert differing_parts(fingerprint(problem), fingerprint(swapped)) == ["rewards"]
    reordered = parts | {"humans": dict(reversed(parts["humans"].items()))}
    assert same_numbers(problem, toc_opt.from_arrays(**reordered, labels={"human": WHO}))


def test_humans_with_the_same_rows_share_a_layer():
    problem = toc_opt.from_frames(**robot())
    assert problem.query_layer.tolist() == [0, 1, 1]
    assert problem.facts()["an ask changes"] == "moves"
    assert value(problem) == pytest.approx(ALWAYS_FREED)
    assert value(problem, budget=0) == pytest.approx(0)


def test_a_human_column_that_makes_no_difference_leaves_a_plain_problem():
    parts = random_arrays("persistent hidden")
    alike = {key: parts[key][:, :, [0, 0, 0]] for key in ("transition", "reward")}
    plain = {key: parts[key][:, :, 0] for key in alike}
    axes = parts["axes"] | {key: parts["axes"][key].replace(" human", "") for key in alike}
    problem = toc_opt.from_arrays(**parts | alike)
    assert problem.query_layer is None
    assert problem.changed_by_asking == ()
    assert same_numbers(problem, toc_opt.from_arrays(**parts | plain | {"axes": axes}))


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, " ", "NA", "nan", "None", "nobody"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_any_spelling_of_a_blank_is_nobody(blank, dtype):
    moves = robot()["transition"]
    spelt = pd.Series([who or blank for who in moves["human"]], dtype=dtype)
    problem = toc_opt.from_frames(**robot(transition=moves.assign(human=spelt)))
    assert same_numbers(problem, toc_opt.from_frames(**robot()))


def test_a_record_without_a_human_is_for_nobody():
    rows = robot()["transition"].to_dict("records")
    records = [{key: cell for key, cell in row.items() if cell != ""} for row in rows]
    problem = toc_opt.from_frames(**robot(transition=records))
    assert same_numbers(problem, toc_opt.from_frames(**robot()))


def test_a_row_for_nobody_may_stop_before_a_last_column_of_humans(tmp_path):
    moves = robot()["transition"][["state", "next_state", "probability", "human"]]
    text = moves.to_csv(index=False, lineterminator="\n").replace(",\n", "\n")
    path = tmp_path / "moves.csv"
    path.write_text(text)
    header, *rows = [line.split(",") for line in text.splitlines()]
    for source in (path, from_rows(header, rows, SCHEMAS["transition"])):
        problem = toc_opt.from_frames(**robot(transition=source))
        assert same_numbers(problem, toc_opt.from_frames(**robot()))
    path.write_text(text + "stuck,stuck\n")
    with pytest.raises(InputError, match="'stuck,stuck' does not have the header's 4 cells"):
        toc_opt.from_frames(**robot(transition=path))


def test_a_human_may_be_called_nobody():
    parts = robot()
    parts["humans"]["nobody"] = parts["humans"].pop("far")
    parts["transition"] = parts["transition"].replace({"far": "nobody"})
    assert toc_opt.from_frames(**parts).query_layer.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda moves: moves.replace({"far": "fra"}), "unknown human 'fra'.*a blank is nobody"),
        (lambda moves: moves[moves["human"] != "far"], "state 'stuck', human 'far', action 'go'"),
        (lambda moves: moves[moves["human"] != ""], r"human blank \(nobody asked\)"),
        (lambda moves: pd.concat([moves, moves[:1].assign(human="NA")]), "a duplicate"),
        (lambda moves: moves.drop(columns="next_state"), "no column 'next_state'"),
    ],
)
def test_faulty_rows_are_named(change, message):
    with pytest.raises(InputError, match=message):
        toc_opt.from_frames(**robot(transition=change(robot()["transition"])))


def test_a_human_column_needs_someone_to_ask():
    with pytest.raises(InputError, match=r"unknown human .* list them as humans\.NAME"):
        toc_opt.from_frames(**robot(humans=None))


def test_forbidden_choices_need_no_rows_and_stay_forbidden(tmp_path):
    moves = robot()["transition"]
    parts = robot(
        transition=moves[moves["human"] != "far"],
        forbidden={"human": ["far", "far"], "action": ["go", "wait"]},
    )
    toc_opt.save(toc_opt.from_frames(**parts), tmp_path / "saved.toml")
    problem = toc_opt.load(tmp_path / "saved.toml")
    assert problem.open_query.tolist() == [[True, True, False]] * 2
    assert value(problem) == pytest.approx(ALWAYS_FREED)
    assert value(toc_opt.with_rules(problem, humans={"near": {"budget": 0}})) == pytest.approx(0)
    with pytest.raises(InputError, match=r"no row for .* human 'far'"):
        toc_opt.with_rules(problem, forbidden=None)


def test_what_is_added_to_forbidden_holds_whoever_was_asked():
    problem = toc_opt.from_frames(**robot(forbidden={"human": [""], "action": ["go"]}))
    both = with_added(problem, forbidden={"stuck": "wait"})
    assert both.allowed_after[0].tolist() == [[False, False], [True, False], [True, False]]
    assert not both.open_query[0, 0]
    with pytest.raises(InputError, match="no choice is left in 'stuck'"):
        with_added(both, never_ask=["stuck"])


def test_conflict_names_what_is_forbidden_alone():
    alone = table("state human action", ("stuck", "", "go"), ("stuck", "", "wait"))
    solution = toc_opt.solve(toc_opt.from_frames(**robot(forbidden=alone)), budget=0.1)
    assert solution.conflict == ("budget", "forbidden")


def test_obeying_closes_only_the_human_whose_advice_is_forbidden():
    forbidden = table("state human action", ("stuck", "near", "go"))
    problem = toc_opt.from_frames(**robot(forbidden=forbidden, obey=True))
    assert problem.open_query.tolist() == [[True, False, True], [True, True, True]]
    assert value(problem) == pytest.approx(ALWAYS_FREED)


@pytest.mark.parametrize(
    "costs", [{"action": ["go"]}, {"human": ["near", "far"], "action": ["go", "go"]}]
)
def test_limits_count_actions_in_every_layer(costs):
    limits = {"going": {"table": costs | {"cost": 1}, "at_most": 0.3}}
    problem = toc_opt.from_frames(**robot(must_ask=["moving"], limits=limits))
    assert value(problem) == pytest.approx(0.3)


def test_a_group_holds_the_asks_that_free_the_robot():
    groups = {"idle": {"states": ["stuck"], "budget": 0}}
    assert value(toc_opt.from_frames(**robot(groups=groups))) == pytest.approx(0)


def test_a_human_who_acts_is_not_dispensable_for_having_nothing_to_tell():
    diagnosis = toc_opt.diagnose(toc_opt.from_frames(**robot()))
    assert diagnosis.environment == "MDPUC-"
    assert diagnosis.human_dispensable is False


def tiring(**changes):
    """Nothing is seen. A look shows the side unless the inspector is tired from the last one."""
    looks = [(side, "rested", side, 1) for side in "lr"] + [(s, "tired", "l", 1) for s in "lr"]
    parts = {
        "discount": 0.5,
        "factors": {"hidden": ["side", "mood"]},
        "start": table("mood probability", ("rested", 1)),
        "next": {
            "side": table("next_side probability", ("l", 0.5), ("r", 0.5)),
            "mood": table(
                "human next_mood probability", ("NA", "rested", 1), ("human", "tired", 1)
            ),
        },
        "human": table("side mood advice probability", *looks),
        "reward": table("side action reward", *[(s, x, int(s == x)) for s in "lr" for x in "lr"]),
    }
    return parts | changes


def test_factored_and_flat_tables_agree_where_nothing_is_seen(tmp_path):
    factored = toc_opt.from_frames(**tiring())
    moves = tiring()["next"]
    flat = tiring(
        next=None,
        start=table("side mood probability", ("l", "rested", 0.5), ("r", "rested", 0.5)),
        transition=moves["mood"].drop(columns="probability").merge(moves["side"], how="cross"),
        reward=tiring()["reward"].merge(table("mood", "rested", "tired"), how="cross"),
    )
    assert factored.states == ("any",)
    assert same_numbers(factored, toc_opt.from_frames(**flat))
    for problem in (factored, toc_opt.from_frames(**flat)):
        toc_opt.save(problem, tmp_path / "saved.toml")
        loaded = toc_opt.load(tmp_path / "saved.toml")
        assert same_numbers(loaded, factored)
        assert loaded.hidden_factors.names == ("side", "mood")


def test_a_limit_names_hidden_factors_where_nothing_is_seen():
    costs = {"mood": ["tired"], "human": ["human"], "cost": 1}
    problem = toc_opt.from_frames(**tiring(limits={"weary": {"table": costs, "at_most": 0}}))
    is_charged = problem.rules.limits[0].cost.any(axis=(1, 2))
    charged = {problem.hidden[at] for at in problem.pair_hidden[is_charged]}
    assert charged == {"l/tired", "r/tired"}


def test_factored_rows_may_be_missing_only_where_forbidden():
    rewards = table("human action reward", ("", "l", 0), ("human", "l", 0), ("human", "r", 1))
    with pytest.raises(InputError, match=r"no row for human blank \(nobody asked\), action 'r'"):
        toc_opt.from_frames(**tiring(reward=rewards))
    needs_human = {"human": [None], "action": ["r"]}
    problem = toc_opt.from_frames(**tiring(reward=rewards, forbidden=needs_human))
    assert problem.changed_by_asking == ("moves", "rewards", "what is forbidden")
    assert value(problem, budget=0.25) == pytest.approx(0.5)


def test_an_ask_can_be_the_only_decision():
    problem = toc_opt.from_frames(
        **tiring(reward=table("mood reward", ("rested", 0), ("tired", 1)))
    )
    assert problem.actions == ("proceed",)
    assert value(problem) == pytest.approx(1)


def test_histories_follow_the_moves_of_the_agent_that_has_them():
    diagnosis = toc_opt.diagnose(toc_opt.from_frames(**tiring()))
    assert diagnosis.experimental.holds  # alone, the inspector is always rested
    assert diagnosis.counterfactual.holds is False


def test_nothing_can_end_where_nothing_is_seen():
    with pytest.raises(InputError, match="terminal needs a seen factor"):
        toc_opt.from_frames(**tiring(terminal=["done"]))


def test_size_counts_the_actions_of_each_human(monkeypatch):
    monkeypatch.setattr("toc_opt.core.dynamics.MOST_CELLS", 35)
    with pytest.raises(InputError, match="alone and with each human, come to 36"):
        toc_opt.from_arrays(**random_arrays("fresh"))
