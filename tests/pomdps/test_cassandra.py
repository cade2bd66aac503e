"""Reading and writing Cassandra's format."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pomdp_cases import random_pomdp

import toc_opt

FORMS = """# Every form of entry.
discount: 0.5
values: cost
states: left right T
actions: 2
observations: dark light
start include: left T
T: * uniform
T: 0 identity
T: 1 : left
0.2 0.799999 0
T: 1 : right : * 0
T: 1:right:T 1.000005
T: 1 : 2 reset
O: * uniform
O: 1
1 0  0.5 0.5
0 1
O: 0 : T 0.25 0.75
R: * : * : * : * 1
R: 0 : T : * : light 5
R: 1 : left
1 2 3 4 5 6
R: 1 : right : T -7 9e0
"""


def read(folder, text):
    (folder / "f.pomdp").write_text(text, encoding="utf-8")
    return toc_opt.load_pomdp(folder / "f.pomdp")


def test_every_form_of_entry(tmp_path):
    pomdp = read(tmp_path, FORMS)
    assert pomdp.start == pytest.approx([0.5, 0, 0.5])
    assert pomdp.transition[0].toarray() == pytest.approx(np.eye(3))
    assert pomdp.transition[1].toarray() == pytest.approx(
        np.array([[0.2, 0.8, 0], [0, 0, 1], [0.5, 0, 0.5]]), abs=1e-6
    )
    assert -pomdp.reward == pytest.approx(
        np.array([[1, 0.2 * 1 + 0.8 * 3.5], [1, 9], [0.25 + 0.75 * 5, 1]]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("values: cost", "Values: Costs"),
        ("T: 1:right:T 1", "T: 1:right:T: 1"),
        ("T: 1 : left\n", "T: 1 : left :\n"),
        ("T: 1 : left\n", "t: 1 : left : "),
        ("T: 0 identity", "T: 0 :\nIdentity"),
        ("T: 1 : 2 reset", "T: 1 : 2 : reset"),
        ("O: 1\n", "O: 1 :\n"),
        ("O: 1\n1 0  0.5 0.5\n", "O: 1 : 0 :\n1 0\nO: 1 : 1 : 0 .5\nO: 1 : 1 : 1 .5\nO: 1 : 2\n"),
        ("R: * : * : * : * 1", "R: * : * : * : * : + 1"),
        ("R: * : * : * : * 1", "R: * : * : * 1"),
        ("R: * : * : * : * 1", "R: * : * : 1"),
        ("-7 9e0", "- 7, 9;"),
        ("-7", "\N{MINUS SIGN}7"),
        ("left right T\n", "left, right, T\n"),
        ("\n", "\r\n"),
    ],
)
def test_other_spellings_read_the_same(tmp_path, old, new):
    assert old in FORMS
    plain, other = read(tmp_path, FORMS), read(tmp_path, FORMS.replace(old, new))
    assert (other.states, other.minimise) == (plain.states, True)
    assert (other.reward == plain.reward).all()
    for one, two in zip(
        plain.transition + plain.observe, other.transition + other.observe, strict=True
    ):
        assert not (one != two).nnz


def test_the_start_may_come_first_and_unused_observation_rows_may_be_absent(tmp_path):
    text = "start: b\ndiscount: .5\nstates: a b\nactions: 1\nobservations: 1\n"
    pomdp = read(tmp_path, text + "T: 0 : * : a 1\nO: 0 : a : 0 1\nR: 0 : b 3")
    assert toc_opt.plan(pomdp).value == 3


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: right", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: left right", [1, 1, 0]),
        ("start exclude: 0", [0, 1, 1]),
        ("start:\n.25 0.75 0", [1, 3, 0]),
    ],
)
def test_every_form_of_start(tmp_path, line, start):
    assert read(tmp_path, FORMS.replace("start include: left T", line)).start == pytest.approx(
        np.divide(start, sum(start))
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.799999", "0.7", "line 10: T for action '1' and state 'left' sums to 0.9"),
        ("R: 1 : left", "R: 1 : lfet", "line 22: .*did you mean 'left'"),
        ("5 6", "5", "line 24: expected 6 numbers"),
    ],
)
def test_errors_give_the_line(tmp_path, old, new, cause):
    with pytest.raises(toc_opt.InputError, match=cause):
        read(tmp_path, FORMS.replace(old, new))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_writing_and_reading_changes_nothing(tmp_path_factory, seed, states):
    pomdp, path = random_pomdp(seed, states), tmp_path_factory.getbasetemp() / "round.pomdp"
    toc_opt.save_pomdp(pomdp, path)
    again = toc_opt.load_pomdp(path)
    assert (again.discount, again.minimise, again.actions) == (
        pomdp.discount,
        pomdp.minimise,
        pomdp.actions,
    )
    assert again.reward == pytest.approx(pomdp.reward)
    assert again.start == pytest.approx(pomdp.start)
    for one, other in zip(
        again.transition + again.observe, pomdp.transition + pomdp.observe, strict=True
    ):
        assert abs(one - other).max() < 1e-12


ODD_WORDS = ["", ":", "*", "-1", "0", "²", "1e999", "nan", "99999999999"]
KEYWORDS = ["T", "R:", "start", "uniform", "identity", "states:"]
CHANGES = st.tuples(st.integers(0, 200), st.sampled_from(ODD_WORDS + KEYWORDS))


@settings(max_examples=400)
@given(st.lists(CHANGES, min_size=1, max_size=3))
def test_mutated_files_give_only_clear_errors(tmp_path_factory, changes):
    words = FORMS.replace("\n", " \n ").split(" ")
    for at, word in changes:
        words[at % len(words)] = word
    with contextlib.suppress(toc_opt.InputError):
        pomdp = read(tmp_path_factory.getbasetemp(), " ".join(words))
        assert all(np.allclose(rows.sum(axis=1), 1) for rows in pomdp.transition + pomdp.observe)
