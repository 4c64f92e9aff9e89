import numpy as np
import pytest
from scipy import stats

import probbandit as pb
from tests.bandit.engines import HISTORY, MODELS, every_engine
from tests.policies.test_policies import every_policy
from tests.support import assert_same_mean, assert_shares, shares, table, trained

EXACT = MODELS["exact"]
ENOUGH = {arm: rewards * 25 for arm, rewards in {"a": [1.0, 2.0], "b": [0.4, 2.4], "c": [0.1, 2.5]}.items()}


@every_engine
@pytest.mark.parametrize("floor", [0, 0.2])
def test_a_propensity_is_the_chance_with_which_the_arm_was_picked(model, floor):
    bandit = trained(model, HISTORY)
    weights = bandit.weights(floor=floor)
    decisions = [bandit.decide(floor=floor) for _ in range(3000)]
    assert all(propensity == weights[arm] for arm, propensity in decisions)
    assert_shares([decision.arm for decision in decisions], HISTORY, weights)
    assert weights.min() >= floor
    assert weights.sum() == pytest.approx(1, abs=1e-14)
    tolerance = 1e-4 if model is EXACT else 0.08
    np.testing.assert_allclose(bandit.weights(), bandit.summary()["prob_best"], atol=tolerance)


def test_a_floor_changes_the_other_arms_in_proportion():
    bandit = pb.Bandit(pb.models.gaussian([0, -0.5, -1.6, -30], 1, 1), 4)
    plain, floored = bandit.weights(), bandit.weights(floor=0.06)
    assert plain[2] > 0.06 == floored[3]
    assert floored[0] / floored[1] == pytest.approx(plain[0] / plain[1])
    assert bandit.weights(floor=0.25).tolist() == pytest.approx([0.25] * 4)
    assert bandit.weights(floor=0.5, exclude=[0, 1]).tolist() == pytest.approx([0, 0, 0.5, 0.5])
    for floor in (0.26, -0.1, np.nan):
        with pytest.raises(ValueError, match=r"floor must be from 0 to 0\.25"):
            bandit.decide(floor=floor)


@every_policy
def test_weights_are_what_choose_does(policy):
    bandit = trained(EXACT, ENOUGH, policy=policy)
    size = 1 if policy.uses_round else 4001
    weights, choices = bandit.weights(batch_size=size), [bandit.choose(), *bandit.choose_many(size - 1)]
    np.testing.assert_allclose(shares(choices, ENOUGH), weights, atol=0.045)


@every_policy
def test_decisions_before_any_reward_spread_over_the_arms(policy):
    bandit = pb.Bandit(EXACT, 3, policy=policy, seed=0)
    np.testing.assert_allclose(bandit.weights(), 1 / 3, atol=0.03)
    assert shares([bandit.decide().arm for _ in range(150)], range(3)).min() > 0.2


@every_policy
def test_an_arm_that_is_left_out_is_as_if_absent(policy):
    if getattr(policy, "variances", None) is None:
        expected = trained(EXACT, {arm: ENOUGH[arm] for arm in "bc"}, policy=policy).weights()
        found = trained(EXACT, {**ENOUGH, "a": []}, policy=policy).weights(exclude=["a"])
        np.testing.assert_allclose(found, [0, *expected], atol=0.045)
    bandit = trained(EXACT, ENOUGH, policy=policy)
    assert {bandit.choose(exclude=["a", "b"]), *bandit.choose_many(20, exclude={"a", "b"})} == {"c"}


@every_engine
def test_exclude_holds_for_one_request(model):
    bandit = trained(model, HISTORY)
    assert "a" not in [*bandit.choose_many(200, exclude="a"), *bandit.rank(2, exclude=["a"])]
    assert bandit.decide(exclude=("a", "b")) == ("c", 1)
    assert "a" in bandit.choose_many(200)
    with pytest.raises(ValueError, match="none to choose"):
        bandit.choose(exclude=list(HISTORY))
    with pytest.raises(ValueError, match="Unknown arm 'd'"):
        bandit.choose(exclude=["d"])


def test_a_slate_is_distinct_and_in_order():
    means = np.random.default_rng(0).permutation(1000)
    bandit = pb.Bandit(pb.models.gaussian(means, 0.01, 1), 1000, seed=0)
    assert means[bandit.rank(100)].tolist() == list(range(999, 899, -1))
    with pytest.raises(ValueError, match="only 999 arms"):
        bandit.rank(1000, exclude=[3])
    tied = pb.Bandit(None, 3, policy=pb.policies.Uniform(), seed=0)
    assert_shares([tied.rank(2)[1] for _ in range(900)], range(3), 1 / 3)


@every_policy
def test_minimizing_is_maximizing_the_negative(policy):
    gains = trained(
        pb.models.normal_gamma(-1, 0.5, 3, 2),
        {arm: -np.array(own) for arm, own in ENOUGH.items()},
        policy=policy,
    )
    np.testing.assert_allclose(
        trained(EXACT, ENOUGH, policy=policy, minimize=True).weights(), gains.weights(), atol=0.045
    )


@every_engine
def test_minimizing_prefers_the_cheap_arm_and_reports_costs(model):
    bandit = trained(model, {"a": [0.9, 1.1] * 20, "b": [2.9, 3.1] * 20, "c": [1.9, 2.1] * 20}, minimize=True)
    for _ in range(20):
        assert bandit.choose() == "a"
        bandit.update("a", 1.0)
    summary = bandit.summary(control="c")
    assert bandit.rank(3) == ["a", "c", "b"]
    np.testing.assert_allclose(
        summary[["mean", "expected_loss", "lift"]], [[1, 0, -1], [3, 2, 1], [2, 1, 0]], atol=0.15
    )
    assert summary["prob_beats_control"]["a"] > 0.999
    assert bandit.should_stop(0.01)


@pytest.mark.parametrize("model", [EXACT, MODELS["collapsed"]], ids=["compiled", "sampled"])
@pytest.mark.slow
def test_simulation_knows_costs_and_retired_arms(model):
    bandit = pb.Bandit(model, ["a", "b", "c"], minimize=True)
    bandit.retire_arm("c")
    truth = table({"a": [0.9, 1.1], "b": [2.9, 3.1], "c": [0.0]})
    regret = pb.simulate(truth, {"it": bandit}, horizon=60, runs=8, seed=0).regret["it"]
    # Each pull of the dearer arm costs 2, and one of the retired arm would gain 1.
    assert (regret % 2 == 0).all()
    assert 0 < regret.mean() < 20
    with pytest.raises(ValueError, match="same retired arms"):
        pb.simulate(truth, {"it": bandit, "other": pb.Bandit(model, ["a", "b", "c"])}, horizon=1, runs=1)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ({"trials": [1000, 400], "successes": [300, 200]}, "Bernoulli"),
        ({"count": [1000, 400], "mean": [0.3, 0.5], "sd": [2, 1]}, "Normal"),
        (
            {"arm": [0, 0, 0, 1, 1], "reward": [-2, 0, 5, -1, 2], "count": [60, 310, 60, 50, 50]},
            "logged rewards",
        ),
    ],
)
def test_aggregated_logs_as_truths(log, words):
    source = pb.read_log({"arm": [0, 1], **log}, count="count" if "reward" in log else None)
    greedy = pb.Bandit(None, [0, 1], policy=pb.policies.EpsilonGreedy(0))
    simulation = pb.simulate(source, {"it": greedy}, horizon=3, runs=4000, seed=0)
    assert words in simulation.truth
    # After one pull each, the third goes to the arm whose reward was higher.
    wrong = {
        "Bernoulli": 0.3 * 0.5 + 0.5 / 2,
        "Normal": stats.norm.cdf(-0.2 / 5**0.5),
        "logged rewards": (370 + 60) / 860,
    }[words]
    gap = np.ptp(source.statistics.mean)
    assert_same_mean(*simulation.summary().loc["it", ["regret", "se"]], gap * (1 + wrong), 0)
