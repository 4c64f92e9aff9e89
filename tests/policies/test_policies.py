import numpy as np
import pytest
from scipy import stats

import probbandit as pb
from probbandit import policies
from tests.structure.test_worth import conversion
from tests.support import FAMILIES, assert_same_mean, assert_shares, compilations, table, trained

HORIZON = 150
POLICIES = [
    policies.Thompson(),
    policies.Horizon(HORIZON),
    policies.EpsilonThompson(),
    policies.EpsilonThompson(0.5, initial_pulls=0),
    policies.TopTwo(),
    policies.BayesUCB(),
    policies.RandomizedIndex(),
    policies.Uniform(),
    policies.EpsilonGreedy(0.2),
    policies.UCB1((0, 1)),
    policies.UCB1Tuned((-1, 3)),
    policies.UCBV((0, 0.5)),
    policies.MOSS(HORIZON, 0.5),
    policies.VarianceMOSS(HORIZON, [1, 1, 1]),
    policies.VarianceMOSS(HORIZON),
    policies.TS14(),
    policies.TS20(),
]
every_policy = pytest.mark.parametrize("policy", POLICIES, ids=str)
BAYESIAN = [policy for policy in POLICIES[:7] if policy != POLICIES[3]]
MODEL = pb.models.normal_gamma(0.5, 1, 3, 2)
POOLS = {"a": [0.0, 0.4, 1.1, 2.5], "b": [-0.6, 0.5, 0.8, 1.7], "c": [-0.2, 0.1, 0.3, 0.6]}


def live_regret(policy, seed, horizon, batch_size, delay):
    """A plain loop that states what batches and delays mean."""
    rng, bandit = (
        np.random.default_rng(seed),
        pb.Bandit(None if not policy.uses_posterior else MODEL, list(POOLS), policy=policy, seed=seed),
    )
    pulled, learnt = [], 0
    while len(pulled) < horizon:
        pulled += [bandit.choose()] if batch_size == 1 else bandit.choose_many(batch_size)
        for arm in pulled[learnt : max(len(pulled) - delay, 0)]:
            bandit.update(arm, POOLS[arm][rng.integers(4)])
            learnt += 1
    return sum(np.mean(POOLS["a"]) - np.mean(POOLS[arm]) for arm in pulled)


def assert_live_matches_simulated(policy, batch_size=1, delay=0):
    live = np.array([live_regret(policy, seed, HORIZON, batch_size, delay) for seed in range(100)])
    bandits = {"it": pb.Bandit(MODEL, list(POOLS), policy=policy)}
    found = pb.simulate(
        table(POOLS), bandits, horizon=HORIZON, runs=2000, batch_size=batch_size, delay=delay, seed=0
    )
    simulated = found.regret["it"]
    # Both have one distribution if they agree, and the larger sample knows its spread better.
    assert_same_mean(
        simulated.mean(), simulated.sem() + 1e-9, live.mean(), simulated.std() / len(live) ** 0.5
    )


def test_every_policy_is_tested():
    assert {type(policy).__name__ for policy in POLICIES} == set(policies.__all__) - {"Policy", "State"}


@every_policy
@pytest.mark.slow_after_first
def test_live_and_simulated_regret_agree(policy):
    assert_live_matches_simulated(policy)


@pytest.mark.parametrize("policy", [POLICIES[0], POLICIES[1], POLICIES[9]], ids=str)
@pytest.mark.parametrize(("batch_size", "delay"), [(30, 0), (1, 20), (10, 25)])
@pytest.mark.slow_after_first
def test_they_agree_with_batches_and_delays(policy, batch_size, delay):
    assert_live_matches_simulated(policy, batch_size, delay)


@every_policy
@pytest.mark.parametrize("rewards", [[], [0.0, 1.0, 0.5] * 20], ids=["before any reward", "after rewards"])
def test_identical_arms_get_equal_shares(policy, rewards):
    bandit = trained(MODEL, dict.fromkeys("abc", rewards), policy=policy)
    assert_shares(bandit.choose_many(3000), "abc", 1 / 3)
    assert_shares([bandit.choose() for _ in range(3000)], "abc", 1 / 3)


def test_an_arm_whose_first_reward_is_late_does_not_take_all_the_traffic():
    bandit = trained(None, {"a": [1], "b": [1], "c": []}, policy=policies.UCB1())
    assert bandit.choose() == "c"
    assert_shares(bandit.choose_many(300), "abc", 1 / 3)


@pytest.mark.parametrize("family", [*FAMILIES, "non-affine worth"])
@pytest.mark.slow
def test_policies_that_use_a_posterior_work_on_any_family(family):
    model, rewards = FAMILIES.get(family, (conversion(lambda rate: rate**2), [0, 1]))
    low, high = min(rewards), max(rewards)
    pools = {"worse": [low, low, low, high], "better": [low, high, high, high]}
    bandits = {str(policy): pb.Bandit(model, list(pools), policy=policy, seed=0) for policy in BAYESIAN[1:]}
    found = pb.simulate(table(pools), bandits, horizon=HORIZON, runs=64, seed=0).summary()
    # With two arms, the top two are all of them.
    assert found["best_share"].pop("TopTwo()") == pytest.approx(0.5, abs=0.03)
    assert (found["most_pulled_best"].drop("TopTwo()") > 0.9).all()
    for name, bandit in bandits.items():
        bandit.update_many(table({arm: pool * 20 for arm, pool in pools.items()}))
        assert (set(bandit.choose_many(30)) == {"better"}) != (name == "TopTwo()")


@pytest.mark.parametrize("policy", BAYESIAN, ids=str)
@pytest.mark.parametrize(
    "model", [pb.models.normal_gamma(0, 0.001, 0.001, 0.001), pb.models.beta_bernoulli(0.01, 0.01)]
)
@pytest.mark.slow_after_first
def test_vague_priors_give_no_undefined_score(policy, model):
    bandit = pb.Bandit(model, [0, 1, 2], policy=policy, seed=0)
    assert_shares(bandit.choose_many(900), range(3), 1 / 3)
    first = (
        pb.simulate(table({0: [1], 1: [0], 2: [0]}), {"it": bandit}, horizon=9, runs=2000, seed=0)
        .curves()
        .iloc[0]
    )
    assert_same_mean(first["regret"], first["se"], 2 / 3, 0)


def scores(policy, rewards, model=MODEL):
    engine = trained(model, rewards, policy=policy)._state.engine
    statistics = engine.observations.statistics
    state = pb.policies.State(
        statistics, engine.closed_form and engine.inspect(None), 0.0, statistics.count.sum() + 1
    )
    return policy.scores(state, None)


def test_horizons_index_on_paper():
    # After the rewards 1 and 5: mu = 2, kappa = 4, alpha = 4 and beta = 10.
    model = pb.models.normal_gamma(1, 2, 3, 4)
    expected = 2 + (2 * 10 / 4 * ((98 / 8) ** (0.4225 / 4) - 1)) ** 0.5
    assert scores(policies.Horizon(100), {"a": [1, 5]}, model) == pytest.approx([expected])
    assert scores(policies.Horizon(5), {"a": [1, 5]}, model) == pytest.approx([2])


def test_horizon_goes_on_exploring_past_its_horizon():
    history = {"known": [1.0] * 500, "untried": []}
    assert trained(MODEL, history, policy=policies.Horizon(501)).choose() == "known"
    assert trained(MODEL, history, policy=policies.Horizon(100)).choose() == "untried"


def test_horizon_spreads_a_batch_and_then_exploits():
    batch = trained(MODEL, {"known": [1.0] * 500, "untried": []}, policy=policies.Horizon(5000)).choose_many(
        500
    )
    assert 2 <= batch.count("untried") <= 20


def test_bayes_ucb_is_the_normal_quantile():
    found = scores(policies.BayesUCB(), {"a": [2.0] * 3, "b": []}, pb.models.gaussian(0, 1, 1))
    np.testing.assert_allclose(found, stats.norm([1.5, 0], [0.5, 1]).ppf(1 - 1 / 5))


@pytest.mark.parametrize("kind", [policies.UCB1, policies.UCB1Tuned, policies.UCBV])
def test_a_reward_range_is_a_change_of_units(kind):
    rewards = {"a": np.array([0.1, 0.9, 0.4]), "b": np.linspace(0.4, 0.5, 400)}
    moved = {arm: 20 + 50 * values for arm, values in rewards.items()}
    np.testing.assert_allclose(scores(kind((20, 70)), moved, None), 20 + 50 * scores(kind(), rewards, None))


def test_epsilon_greedy_explores_at_its_rate():
    bandit = trained(None, {"a": [1], "b": [0], "c": [0]}, policy=policies.EpsilonGreedy(0.3))
    assert_shares(bandit.choose_many(10_000), "abc", [0.8, 0.1, 0.1])


def test_top_two_splits_pulls_between_the_leader_and_its_challenger():
    history = {"best": [2.0, 3.0] * 50, "second": [1.0, 2.0] * 50, "last": [0.0, 1.0] * 50}
    assert_shares(trained(MODEL, history, policy=policies.TopTwo()).choose_many(4000), history, [0.5, 0.5, 0])


def test_variance_moss_says_when_its_horizon_is_too_short():
    with pytest.warns(UserWarning, match="allocate uniformly"):
        bandit = pb.Bandit(None, list(POOLS), policy=policies.VarianceMOSS(60))
    found = pb.simulate(table(POOLS), {"it": bandit}, horizon=60, runs=20, seed=0).summary()
    assert found["best_share"]["it"] == pytest.approx(1 / 3)


def test_another_setting_compiles_nothing():
    def run(policy):
        pb.simulate(MODEL, {"it": pb.Bandit(None, 3, policy=policy)}, horizon=20, runs=20, seed=0)

    run(policies.MOSS(20))
    with compilations() as compiled:
        run(policies.MOSS(10**10, 3))
    assert not compiled


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: policies.Horizon(0), "horizon must be at least 1"),
        (lambda: policies.EpsilonGreedy(1.5), "between 0 and 1"),
        (lambda: policies.EpsilonThompson(np.nan), "between 0 and 1"),
        (lambda: policies.UCB1((1, 0)), "low < high"),
        (lambda: policies.MOSS(10, -1), "variance must be positive"),
        (lambda: policies.VarianceMOSS(10, 1.0), "list of numbers"),
        (
            lambda: pb.Bandit(None, 3, policy=policies.VarianceMOSS(10, [1, 2])),
            "2 values, but there are 3 arms",
        ),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
