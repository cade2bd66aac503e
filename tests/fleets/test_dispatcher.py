"""The dispatcher, in the user's labels."""

import enum
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from dispatcher_cases import ACCURACY, WEAR, plan_of, play, pump, pumps, ward
from shared import MODELS

import toc_opt
from toc_opt import Dispatcher, InputError

STATES = ["low", "high", "low"]
WARD_STATES = [*ward().kinds[0].states[:4], "low", "high"]


@pytest.fixture
def dispatcher():
    return Dispatcher(pumps())


def test_the_unit_with_most_at_stake_is_served_and_follows_the_advice(dispatcher):
    assert dispatcher.ask(STATES) == [None, "human", None]
    assert dispatcher.act([None, "worn", None])[1] == "fix"
    assert dispatcher.step == 1


def test_beliefs_follow_bayes(dispatcher):
    dispatcher.ask(STATES)
    assert dispatcher.belief(1) == pytest.approx({"good": 0.5, "bad": 0.5})
    assert dispatcher.act({1: "fine"})[1] == "run"
    assert dispatcher.belief(1)["good"] == pytest.approx(ACCURACY)
    dispatcher.ask(STATES)
    assert dispatcher.belief(1)["good"] == pytest.approx(ACCURACY * (1 - WEAR))


def test_a_belief_follows_the_action_that_was_really_taken(dispatcher):
    dispatcher.ask(STATES)
    assert dispatcher.act({1: "worn"})[1] == "fix"
    dispatcher.took({1: "run", 2: "fix"})
    dispatcher.ask(STATES)
    assert dispatcher.belief(1)["good"] == pytest.approx((1 - ACCURACY) * (1 - WEAR))
    assert dispatcher.belief(2)["good"] == pytest.approx(1)


def test_a_hidden_value_that_is_drawn_afresh_is_known_only_from_this_steps_advice():
    robots = Dispatcher(plan_of(1, robot=(toc_opt.load(MODELS / "robot.toml"), 1)))
    for _ in range(2):
        assert robots.ask(["bay"]) == ["operator"]
        assert robots.belief(0) == pytest.approx({"clear": 0.6, "blocked": 0.4})
        assert robots.act(["around"]) == ["around"]
        assert robots.belief(0) == pytest.approx({"clear": 0, "blocked": 1})


@pytest.mark.parametrize("silence", [None, np.nan, pd.NA, ""])
def test_an_ask_without_an_answer_teaches_nothing_and_counts_against_a_cap(silence):
    capped = Dispatcher(plan_of(1, pump=(pump(cap=1), 1)))
    assert capped.ask(["high"]) == ["human"]
    capped.act([silence])
    assert capped.belief(0)["good"] == pytest.approx(0.5)
    for _ in range(3):
        assert capped.ask(["high"]) == [None]
        capped.act([silence])


def test_the_ranking_shows_each_queue_best_first(dispatcher):
    dispatcher.ask(STATES)
    dispatcher.act({})
    dispatcher.leave(1)
    ranking = dispatcher.ranking
    assert ranking.drop(columns="gain").to_numpy().tolist() == [
        [1, "pump", "high", "human", True],
        [0, "pump", "low", "human", False],
        [2, "pump", "low", "human", False],
    ]
    assert ranking["gain"][0] > ranking["gain"][1] == ranking["gain"][2] > 0


def test_capacity_changes_for_a_step_or_from_now_on(dispatcher):
    def served(**today):
        dispatcher.reset()
        return dispatcher.ask(STATES, **today).count("human")

    assert [served(capacity=0), served(capacity={"human": 10**30}), served()] == [0, 3, 1]
    dispatcher.capacity = np.int64(2)
    assert (served(), dispatcher.capacity) == (2, {"human": 2})


def test_no_human_is_ever_over_capacity():
    random = np.random.default_rng(0)
    dispatcher = Dispatcher(ward())
    dispatcher.join("bed", count=6)
    beds = ward().kinds[0].states
    seen = Counter()
    for _ in range(30):
        today = dict(zip(dispatcher.humans, random.integers(3, size=3), strict=True))
        states = [*random.choice(beds, 4), "low", "high", *random.choice(beds, 6)]
        asks = Counter(filter(None, dispatcher.ask(states, capacity=today)))
        dispatcher.act({})
        assert not asks - Counter(today)
        seen += asks
    assert set(seen) == set(dispatcher.humans)


def test_answers_come_in_the_form_of_the_states(dispatcher):
    dispatcher.rename(["a", "b", 7])
    assert dispatcher.ask({"7": "low", "b": "high", "a": "low"}) == {
        "a": None,
        "b": "human",
        7: None,
    }
    assert dispatcher.act({"b": "worn"})["b"] == "fix"
    for given in (pd.Series(STATES, [7, "b", "a"]), pd.DataFrame({"state": STATES}, [7, "b", "a"])):
        dispatcher.reset()
        asked = dispatcher.ask(given)
        assert asked.to_dict() == {"a": None, "b": "human", 7: None}
        assert dispatcher.act(asked.map({"human": "worn"}))["b"] == "fix"


class Load(enum.IntEnum):
    LOW = 0
    HIGH = 1


@pytest.mark.parametrize(
    ("labels", "given"),
    [
        ((0, 1), [0, "1", 0.0]),
        ((0, 1), np.array([0.0, 1.0, 0.0])),
        ((0, 1), [Load.LOW, Load.HIGH, np.int8(0)]),
        ((1, True), [1, True, 1]),
        (((0, 0), (0, 1)), [(0, 0), [0, 1], (0, 0)]),
        (((0, 0), (0, 1)), np.array([(0, 0), (0, 1), (0, 0)])),
        (("low", "high"), (state for state in STATES)),
    ],
)
def test_labels_may_be_of_any_type(labels, given):
    dispatcher = Dispatcher(plan_of(1, pump=(pump(labels, advice=(False, True)), 3)))
    assert dispatcher.ask(given) == [None, "human", None]
    assert dispatcher.act([None, False, None])[1] == "run"


def test_states_may_be_given_by_their_factors():
    problem = toc_opt.load(MODELS / "machine.toml")
    plan = plan_of(dict.fromkeys(problem.humans, 1), machine=(problem, 3))
    labels = list(problem.states[-3:])
    values = pd.DataFrame(
        {name: cells.tolist()[-3:] for name, cells in problem.state_columns.items()}
    )
    rankings = []
    for given in (labels, values.assign(note="x"), values.to_dict("records"), values.to_numpy()):
        dispatcher = Dispatcher(plan)
        dispatcher.ask(given)
        rankings.append(dispatcher.ranking.to_dict())
    assert all(ranking == rankings[0] for ranking in rankings)
    assert set(rankings[0]["state"].values()) == set(labels)


def test_units_join_and_leave_and_the_others_keep_their_beliefs(dispatcher):
    dispatcher.ask(STATES)
    dispatcher.act({1: "fine"})
    dispatcher.leave([0, 2])
    assert dispatcher.join("pump", "spare") + dispatcher.join("pump", count=2) == ["spare", 2, 3]
    assert dispatcher.units == (1, "spare", 2, 3)
    assert dispatcher.ask(["low", "high", "low", "low"]) == [None, "human", None, None]
    assert dispatcher.belief(1)["good"] == pytest.approx(ACCURACY * (1 - WEAR))
    assert dispatcher.belief("spare")["good"] == pytest.approx(0.5)


@pytest.mark.parametrize("plan", [pumps(), ward()])
def test_a_fleet_may_be_empty_for_a_while(plan):
    dispatcher = Dispatcher(plan)
    dispatcher.leave(dispatcher.units)
    assert dispatcher.ask([]) == []
    dispatcher.restore(dispatcher.snapshot())
    assert dispatcher.act([]) == []
    assert dispatcher.ranking.empty
    assert dispatcher.ask(pd.DataFrame({"state": []})).empty
    assert dispatcher.act({}).empty
    assert dispatcher.join("pump") == [0]
    assert dispatcher.ask(["high"]) == ["human"]


@pytest.mark.parametrize("ended", ["done", None, np.nan])
def test_a_unit_that_has_ended_neither_asks_nor_acts(ended):
    dispatcher = Dispatcher(ward())
    assert dispatcher.ask([ended, *WARD_STATES[1:]])[0] is None
    assert dispatcher.act({})[0] is None
    assert 0 not in set(dispatcher.ranking["unit"])
    with pytest.raises(InputError, match=r"unit 0 \(bed\) has ended, and has no hidden"):
        dispatcher.belief(0)
    with pytest.raises(InputError, match=r"unit 0 \(bed\) has ended, and now has the state"):
        dispatcher.ask(WARD_STATES)


def test_a_horizon_counts_from_when_a_unit_joined():
    dispatcher = Dispatcher(plan_of(1, pump=(pump(horizon=2), 1)))
    acting = []
    for _ in range(3):
        dispatcher.ask(["low"] * len(dispatcher.units))
        acting.append([action is not None for action in dispatcher.act({})])
        dispatcher.join("pump")
    assert acting == [[True], [True, True], [False, True, True]]


def restarted(dispatcher):
    text = json.dumps(dispatcher.snapshot(), sort_keys=True, allow_nan=False)
    successor = Dispatcher(ward())
    successor.restore(json.loads(text))
    return successor


def test_a_restart_after_every_call_changes_nothing():
    assert play(Dispatcher(ward()), 6, 0, restarted) == play(Dispatcher(ward()), 6, 0)


def test_a_snapshot_keeps_the_units_the_capacity_and_the_form():
    dispatcher = Dispatcher(ward())
    dispatcher.leave(range(5))
    dispatcher.join("pump", "spare")
    dispatcher.capacity = {"senior": 7}
    dispatcher.ask({5: "low", "spare": "high"})
    successor = restarted(dispatcher)
    assert successor.capacity == {"junior": 2, "senior": 7, "human": 1}
    assert successor.act({"spare": "worn"}) == dispatcher.act({"spare": "worn"})
    assert successor.snapshot() == dispatcher.snapshot()


BETWEEN_STEPS = [
    (lambda d: d.act({}), "act must follow ask"),
    (lambda d: d.ask(STATES[:2]), r"each of the 3 units; there are 2, and none for unit 2 \(pump"),
    (lambda d: d.ask(STATES * 2), "each of the 3 units; there are 6"),
    (lambda d: d.ask("low"), "states is of type str; expected a list"),
    (lambda d: d.ask(None), "states is of type NoneType"),
    (lambda d: d.ask(["low", "low", "hihg"]), r"unit 2 \(pump\): unknown state 'hihg'; did you"),
    (lambda d: d.ask(["low", None, "low"]), r"unit 1 \(pump\): it has no state"),
    (lambda d: d.ask([{"a": 1}] * 3), r"unit 0 \(pump\): its states have no factors"),
    (lambda d: d.ask({0: "low", 1: "low"}), r"none is given for unit 2 \(pump\)"),
    (lambda d: d.ask({0: "low", "0": "low"}), r"unit 0 \(pump\) is given twice"),
    (lambda d: d.ask(pd.DataFrame({"State": STATES})), "states has none of the columns 'state'"),
    (lambda d: d.took(pd.DataFrame({"a": STATES})), "actions is a data frame; expected one of"),
    (lambda d: d.ask({9: "low"}), "unknown unit '9'"),
    (lambda d: d.ask(STATES, capacity=-1), "capacity is -1"),
    (lambda d: d.ask(STATES, capacity={"humna": 1}), "capacity: unknown human 'humna'"),
    (lambda d: setattr(d, "capacity", {"human": 1.5}), "capacity.human is 1.5"),
    (lambda d: setattr(d, "capacity", None), "capacity is None"),
    (lambda d: d.took({0: "fix", 1: "fly"}), r"unit 1 \(pump\): unknown action 'fly'"),
    (lambda d: d.join("pmup"), "unknown kind 'pmup'"),
    (lambda d: d.join("pump", "1"), r"there is already a unit 1 \(pump\)"),
    (lambda d: d.join("pump", 1.5), "a unit's id is 1.5"),
    (lambda d: d.join("pump", "a", 2), "is one id, and count is 2"),
    (lambda d: d.join("pump", count=10**9), "a fleet has at most"),
    (lambda d: d.leave([0, 9]), "unknown unit '9'"),
    (lambda d: d.rename(["a", "b", "a"]), "two units would have the id 'a'"),
    (lambda d: d.belief(9), "unknown unit '9'"),
    (lambda d: d.restore({"memory": ""}), "expected a snapshot"),
    (lambda d: d.restore(d.snapshot() | {"step": 5}), "the snapshot has changed"),
    (lambda d: d.restore(d.snapshot() | {"format": 2}), "upgrade toc-opt"),
    (lambda d: d.restore(Dispatcher(ward()).snapshot()), "the snapshot is of another plan"),
]
WITHIN_A_STEP = [
    (lambda d: d.ask(STATES), "the last ask has had no act; before ask"),
    (lambda d: d.join("pump"), "before join"),
    (lambda d: d.leave(0), "before leave"),
    (lambda d: d.took({}), "before took"),
    (lambda d: d.act(["worn"]), "advice: expected one for each of the 3 units; there are 1"),
    (lambda d: d.act({1: "wron"}), r"unit 1 \(pump\): from 'human', unknown advice 'wron'"),
    (lambda d: d.act({0: "worn"}), r"unit 0 \(pump\) asked nobody, and has the advice 'worn'"),
]


def assert_refused(dispatcher, call, message):
    before = dispatcher.snapshot()
    with pytest.raises(InputError, match=message):
        call(dispatcher)
    assert dispatcher.snapshot() == before


@pytest.mark.parametrize(("call", "message"), BETWEEN_STEPS)
def test_a_bad_call_between_steps_changes_nothing(dispatcher, call, message):
    dispatcher.ask(STATES)
    dispatcher.act({})
    assert_refused(dispatcher, call, message)


@pytest.mark.parametrize(("call", "message"), WITHIN_A_STEP)
def test_a_bad_call_within_a_step_changes_nothing(dispatcher, call, message):
    dispatcher.ask(STATES)
    assert_refused(dispatcher, call, message)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.ranking, "no ranking yet"),
        (lambda d: d.belief(4), r"unit 4 \(pump\) has shown no state"),
        (lambda d: d.took({4: "fix"}), r"unit 4 \(pump\) was given no action"),
        (lambda d: d.ask(WARD_STATES, capacity=2), "give it by human, for 'junior', 'senior'"),
        (lambda d: Dispatcher(d), "plan is of type Dispatcher"),
        (lambda d: Dispatcher(ward(), seed="a"), "seed is 'a'"),
    ],
)
def test_a_bad_first_call_changes_nothing(call, message):
    assert_refused(Dispatcher(ward()), call, message)
