"""The triage rule: its models, its asks, its problem, its stream and its held-out figures."""

import highspy
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from triage_cases import CONFUSION, LABELS, SCORES, drawn, errors, synthetic, team

import toc_opt
from toc_opt import InputError, triage
from toc_opt.triage.logit import chances
from toc_opt.triage.models import advice_terms


def quick(cases, budget=0.2, **options):
    return triage.fit(cases, budget, held_out=False, **options)


@pytest.fixture(scope="module")
def rule():
    return quick(synthetic(4000))


def expected_cost(rule, cases):
    """Return the mean cost of `decide` under the numbers of the batch's own problem."""
    problem, count = rule.problem(cases), len(cases)
    belief, cost = problem.draw.reshape(count, -1), -problem.reward[: len(problem.hidden)]
    says, blank = problem.says.reshape(count, len(problem.hidden), -1), cases[SCORES]
    blank = blank.assign(group=cases.get("group"))

    def paid(decisions):
        return belief * cost[:, pd.Index(problem.actions).get_indexer(decisions["action"])].T

    first = rule.decide(blank)
    total = paid(first)[first["ask"].isna()].sum()
    for signal, (human, word) in enumerate(problem.queries.signals()[1:]):
        told = rule.decide(blank.assign(**{f"advice_{human}": word}))
        total += (paid(told) * says[:, :, signal])[first["ask"] == human].sum()
    return total / count


@pytest.mark.parametrize("power", [0.4, 1, 3])
def test_the_rule_nears_the_one_that_knows_the_true_probabilities(power):
    new, true = synthetic(4000, 1, power), synthetic(4000, 1)[SCORES].to_numpy()
    joint = true[:, :, None] * CONFUSION
    gain = joint.max(axis=1).sum(axis=1) - true.max(axis=1)
    best = 1 - true.max(axis=1).mean() - np.sort(gain)[-1200:].sum() / 4000
    fitted, risk = quick(synthetic(3000, 0, power), 0.3), 0
    for word, name in enumerate(LABELS):
        action = pd.Index(LABELS).get_indexer(fitted.decide(new.assign(advice=name))["action"])
        risk += (joint[:, :, word].sum(axis=1) - joint[np.arange(4000), action, word]).mean()
    asked = np.argsort(true.max(axis=1))[:1200]
    right = true.max(axis=1)
    right[asked] = true[asked] @ CONFUSION.diagonal()
    assert best <= risk < 1.015 * best < 0.97 * (1 - right.mean())


def test_advice_is_predicted_by_the_terms_that_were_fitted():
    frame = synthetic(300).assign(size=np.arange(300))
    fitted = quick(frame, features=["size"])
    models, cases = fitted.models, fitted.read(frame, None)[0]
    belief = models.belief(cases)
    for truth in range(3):
        terms = advice_terms(
            fitted.job, belief, models.encoding.features(cases), np.full(300, truth)
        )
        expected = chances(terms, models.advice[0])
        says = models.word_chances(0, cases, belief)[:, truth].T
        assert says == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"obey": True}, {"groups": {"north": 0.1}}, {"budget": 1, "ask_cost": 0.15}],
    ids=str,
)
def test_decisions_attain_the_optimum_of_the_batchs_problem(options):
    fitted = quick(synthetic(600).assign(group=["north", "south"] * 300), **options)
    new = synthetic(200, 1).assign(group=["north", "south"] * 100)
    problem = fitted.problem(new)
    solution = toc_opt.solve(problem, backend="highs")
    assert (toc_opt.problem_class(problem), solution.status) == ("fresh", "optimal")
    fees = options.get("ask_cost", 0) * fitted.decide(new)["ask"].notna().mean()
    assert expected_cost(fitted, new) + fees == pytest.approx(solution.value, abs=1e-7)


def test_the_price_is_that_of_the_past_cases_problem():
    cases = synthetic(301)
    fitted = quick(cases)
    assert fitted.prices["budget"] == pytest.approx(toc_opt.solve(fitted.problem(cases)).price)


def test_the_problem_has_a_frontier_and_exports(rule, tmp_path):
    problem = rule.problem(synthetic(40, 1).assign(id=[f"case {n}" for n in range(40)]))
    assert (problem.states[7], problem.hidden) == ("case 7", tuple(LABELS))
    values = [point.value for point in toc_opt.frontier(problem, [0, 0.2, 1]).points]
    assert values[0] > values[1] > values[2]
    toc_opt.export(problem, tmp_path / "batch.mps")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "batch.mps"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(values[1], abs=1e-6)


def test_several_reviewers_keep_their_budgets_at_about_the_optimal_cost():
    cases, humans = team(1000), {"senior": {"budget": 0.05}, "junior": {"budget": 0.2}}
    fitted = quick(cases, None, humans=humans, groups={"north": 0.2})
    optimum = toc_opt.solve(fitted.problem(cases)).value
    assert optimum - 1e-4 <= expected_cost(fitted, cases) <= optimum + 5e-4
    for count in (1, 19, 20, 333):
        new = team(count, count)
        asked = fitted.decide(new)["ask"]
        assert (asked == "senior").sum() == count // 20
        assert (asked == "junior").sum() <= count // 5
        assert asked[new["group"] == "north"].count() <= (new["group"] == "north").sum() // 5


@pytest.mark.parametrize("digits", [1, 9])
def test_a_limit_holds_on_new_cases(digits):
    missed = {"truth": ["fox", "fox"], "action": ["cat", "dog"], "cost": [1, 1]}
    past, new = synthetic(3000).round(digits), synthetic(20_000, 1).round(digits)

    def share(fitted):
        return ((new["truth"] == "fox") & (fitted.decide(new)["action"] != "fox")).mean()

    assert share(quick(past)) > 0.05
    limited = quick(past, limits={"missed": {"table": missed, "at_most": 0.02}})
    assert 0.012 < share(limited) < 0.024


def test_limits_that_cannot_hold_are_named():
    cats = {"table": {"action": ["cat"], "cost": [1]}, "at_least": 2}
    with pytest.raises(InputError, match=r"no rule keeps all of: limit\[cats\]"):
        quick(synthetic(100), limits={"cats": cats})


def test_asks_ignore_advice_and_truth_and_actions_wait_for_advice(rule):
    new = synthetic(505, 1).set_axis(range(1000, 495, -1))
    before, after = rule.decide(new[SCORES]), rule.decide(new.assign(truth="anything"))
    assert before["ask"].equals(after["ask"]) and before.index.equals(new.index)
    assert before["ask"].count() == 101
    assert (before["action"].isna() == before["ask"].notna()).all()
    assert after["action"].notna().all()
    unasked = before["ask"].isna()
    assert before["action"][unasked].equals(after["action"][unasked])


def test_tied_cases_keep_the_budget_and_sure_ones_are_not_asked_about(rule):
    tied = pd.DataFrame([[0.4, 0.2, 0.4]] * 50, columns=SCORES)
    assert rule.decide(tied)["ask"].notna().tolist() == [True] * 10 + [False] * 40
    sure = rule.decide(pd.DataFrame(np.tile(np.eye(3), (10, 1)), columns=SCORES))
    assert sure["action"].tolist() == list(LABELS) * 10


def test_a_reviewer_who_swaps_two_labels_is_overridden():
    cases = synthetic(600)
    cases["advice"] = cases["truth"].replace({"cat": "dog", "dog": "cat"})
    fitted = triage.fit(cases, 1)
    held = fitted.held_out
    assert held.verdict == "better" and held.costs["this rule"].cost < 0.02
    assert {(row["advice"], row["action"]) for row in held.overrides()[:2]} == {
        ("cat", "dog"),
        ("dog", "cat"),
    }


@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_a_feature_tells_of_the_truth(kind):
    def cases(seed):
        frame = synthetic(1000, seed)
        fox = (frame["truth"] == "fox") + np.random.default_rng(seed).normal(0, 0.2, 1000)
        return frame.assign(tail=fox * 1e6 if kind == "numeric" else np.where(fox > 0.5, "y", "n"))

    plain, informed = quick(cases(0)), quick(cases(0), features=["tail"])
    assert errors(informed, cases(1)) < 0.7 * errors(plain, cases(1))


def test_the_users_estimator_is_cross_fitted_and_left_out_of_the_file(tmp_path):
    def cases(seed):
        frame, a = synthetic(800, seed), np.arange(800) % 2
        return frame.assign(a=a, b=np.where(frame["truth"] == "fox", 1 - a, a))

    tree = DecisionTreeClassifier(random_state=0)
    plain, new = quick(cases(0), features=["a", "b"]), cases(1)
    on_features = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), tree)
    own = quick(cases(0), features=["a", "b"], estimator=on_features)
    assert errors(own, new) < 0.8 * errors(plain, new)
    # A full tree is never wrong on the cases that it has seen, and must not be believed for it.
    assert errors(quick(cases(0), estimator=tree), new) < errors(plain, new) + 0.02
    own.save(tmp_path / "rule.json")
    with pytest.raises(InputError, match="your own Pipeline"):
        triage.load(tmp_path / "rule.json")
    loaded = triage.load(tmp_path / "rule.json", estimator=own.estimator)
    assert loaded.decide(new).equals(own.decide(new))


def test_held_out_rivals_cost_what_they_do_by_direct_count():
    cases = synthetic(500)
    costs = np.array([[0, 1, 1], [1, 0, 1], [6, 6, 0]])
    table = {"truth": LABELS.repeat(3), "action": np.tile(LABELS, 3), "cost": costs.ravel()}
    held = triage.fit(cases, 0.13, costs=table).held_out
    scores = cases[SCORES].to_numpy()
    truth, advice = (pd.Index(LABELS).get_indexer(cases[name]) for name in ("truth", "advice"))
    for name, asked in {
        "model alone": [],
        "reviewer alone": slice(None),
        "threshold on confidence": np.argsort(scores.max(axis=1))[:65],
        "threshold on expected cost": np.argsort((scores @ costs).min(axis=1))[-65:],
    }.items():
        action = (scores @ costs).argmin(axis=1)
        action[asked] = advice[asked]
        paid, estimate = costs[truth, action], held.costs[name]
        assert estimate.cost == pytest.approx(paid.mean())
        normal = 1.96 * paid.std() / 500**0.5
        assert estimate.cost - estimate.low == pytest.approx(normal, rel=0.02)
        assert normal < estimate.high - estimate.cost < normal + 2 * 6 / 500  # one more dear error
    assert held.curve([0.13])["this rule"][0.13] == held.costs["this rule"]


def test_noise_is_not_mistaken_for_a_gain():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(150, 60))).add_prefix("x")
    cases = synthetic(150).assign(truth=random.choice(LABELS, 150)).join(noise)
    held = triage.fit(cases, 0.1, features=list(noise)).held_out
    assert held.verdict == "cannot be told"
    assert held.costs["this rule"].low < 2 / 3 < held.costs["this rule"].high


def test_asks_beyond_what_was_reviewed_are_marked_and_widen_the_intervals():
    cases = synthetic(2000)
    top = cases[SCORES].max(axis=1)
    fitted = triage.fit(cases.assign(advice=cases["advice"].where(top < 0.5)), 0.4)
    assert [str(region) for region in fitted.unreviewed] == ["top score is above 0.5"]
    decisions = fitted.decide(cases[SCORES])
    assert decisions["unfamiliar"].notna().equals(decisions["ask"].notna() & (top >= 0.5))
    assert decisions["unfamiliar"].count() > 300
    reviewer = fitted.held_out.costs["reviewer alone"]
    assert reviewer.low < (cases["advice"] != cases["truth"]).mean() < reviewer.high
    assert reviewer.high - reviewer.low > (top >= 0.5).mean()
    at_random = cases.assign(advice=cases["advice"].where(cases.index % 10 == 0))
    assert quick(at_random).unreviewed == ()


def test_rows_without_advice_calibrate_the_scores():
    cases, new = synthetic(2000), synthetic(3000, 1)
    for frame in (cases, new):
        frame["p_fox"] *= 0.1
    cases["advice"] = cases["advice"].where(cases.index < 12)
    assert (
        errors(quick(cases, 0), new)
        < (LABELS[new[SCORES].to_numpy().argmax(1)] != new["truth"]).mean() - 0.06
    )


def test_a_hundred_labels_are_fitted_from_a_few_cases_each():
    random = np.random.default_rng(0)
    belief = random.dirichlet([0.03] * 100, 900)
    truth = drawn(belief, random)
    advice = np.where(random.random(900) < 0.7, truth, random.integers(100, size=900))
    cases = pd.DataFrame(belief**2).add_prefix("p_").assign(advice=advice, truth=truth)
    action = quick(cases[:300], 0.5).decide(cases[300:])["action"].astype(int)
    doubtful = belief[300:].max(axis=1) < np.median(belief[300:].max(axis=1))
    rival = np.where(doubtful, advice[300:], belief[300:].argmax(axis=1))
    assert (action != truth[300:]).mean() < (rival != truth[300:]).mean()


def test_a_stream_keeps_its_budget_and_spends_it_well_when_cases_get_harder(rule):
    cases = pd.concat([synthetic(300, 1), synthetic(700, 2, spread=4)], ignore_index=True)
    stream, asked = rule.stream(), []
    for case in cases[SCORES].to_dict("records"):
        asked.append(stream.ask(case) == "human")
    assert (np.cumsum(asked) <= 0.2 * np.arange(1, 1001) + 1e-9).all() and stream.asks >= 175
    read = rule.read(cases[500:], None)[0]
    gain, late = rule.gains(read, rule.beliefs(read))[:, 0], np.array(asked[500:])
    best = np.sort(gain)[-late.sum() :].mean()
    assert gain[late].mean() - gain.mean() > 0.85 * (best - gain.mean())


def test_a_stream_acts_as_a_batch_does(rule):
    cases, stream = synthetic(40, 1), rule.stream()
    decisions = rule.decide(cases)
    for row, case in cases.iterrows():
        advice = case["advice"] if decisions["ask"].notna()[row] else None
        assert stream.act(case, advice) == decisions["action"][row]
    with pytest.raises(InputError, match="unknown advice 'cta'; did you mean 'cat'"):
        stream.act(case, "cta")
