import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from tests.support import assert_same_mean

MODEL = pb.models.linear(0, 1, 3, 2, 1)
CONTEXTS = np.random.default_rng(0).normal(size=(300, 2))


def race(truth, bandits, **options):
    return pb.simulate(truth, bandits, **{"horizon": 60, "runs": 400, "seed": 0, **options})


def live_regret(generator, batch_size, **options):
    """One run of a live bandit, on arms drawn by hand from MODEL."""
    bandit, sd = (
        pb.Bandit(MODEL, 3, features=2, seed=generator.integers(2**32), **options),
        generator.gamma(3, 0.5, 3),
    )
    sd, regret = sd**-0.5, 0.0
    lines = generator.normal(0, sd[:, None], (3, 3))
    for _ in range(60 // batch_size):
        context = generator.choice(CONTEXTS, batch_size)
        arm, worth = bandit.choose_many(context=context), lines[:, 0] + context @ lines[:, 1:].T
        pulled = worth[np.arange(batch_size), arm]
        for row in zip(arm, generator.normal(pulled, sd[arm]), context, strict=True):
            bandit.update(*row[:2], context=row[2])
        regret += (worth.max(axis=1) - pulled).sum()
    return regret


@pytest.mark.parametrize(("batch_size", "options"), [(1, {}), (20, {}), (1, {"half_life": 5})])
@pytest.mark.slow
def test_simulated_regret_is_that_of_the_live_bandit(batch_size, options):
    generator, bandits = np.random.default_rng(0), {"it": pb.Bandit(MODEL, 3, **options)}
    live = pd.Series([live_regret(generator, batch_size, **options) for _ in range(150)])
    found = race(MODEL, bandits, contexts=CONTEXTS, batch_size=batch_size).summary().loc["it"]
    assert_same_mean(found["regret"], found["se"], live.mean(), live.sem())


def test_a_table_is_matched_by_name_and_its_regret_is_against_each_rows_best():
    contexts = pd.DataFrame(CONTEXTS, columns=["side", "idle"])
    rewards = pd.DataFrame({"right": 1.0 * (contexts["side"] > 0), "left": 1.0 * (contexts["side"] <= 0)})
    taught = pb.Bandit(MODEL, ["left", "right"], features=["idle", "side"])
    taught.update_many(contexts.join(rewards).melt(["side", "idle"], var_name="arm", value_name="reward"))
    bandits = {
        "taught": taught,
        "blind": pb.Bandit(pb.models.beta_bernoulli(), ["left", "right"]),
        "uniform": pb.Bandit(None, ["left", "right"], policy=pb.policies.Uniform()),
    }
    simulation = race(pb.RewardTable(contexts, rewards), bandits)
    summary = simulation.summary()
    assert_same_mean(*summary.loc["uniform", ["regret", "se"]], 30, 0)
    assert summary.loc["taught", "regret"] < 4 < 27 < summary.loc["blind", "regret"]
    np.testing.assert_allclose(summary["best_share"], 1 - summary["regret"] / 60)
    assert simulation.allocation("taught")["best"].mean() > 0.9
    assert taught._state.n_rewards == 600


def test_all_bandits_meet_the_same_arms_and_contexts():
    fixed = {name: pb.Bandit(None, 2, policy=pb.policies.UCB1((0, 1))) for name in "ab"}
    for bandit in fixed.values():
        bandit.update_many({"arm": [0, 1], "reward": [0.3, 0.6]})
    regret = race(MODEL, fixed, contexts=CONTEXTS, runs=50).regret
    np.testing.assert_array_equal(regret["a"], regret["b"])


def test_a_logistic_bandit_learns_on_mcmc():
    model = pb.models.logistic(2.0, intercept_sd=0.5)
    bandits = {
        "logistic": pb.Bandit(model, 2, features=2),
        "uniform": pb.Bandit(None, 2, policy=pb.policies.Uniform()),
    }
    summary = race(model, bandits, contexts=CONTEXTS, runs=24, horizon=100, batch_size=20).summary()
    assert summary.loc["uniform", "excess"] > 3 * summary.loc["uniform", "excess_se"]


def test_a_context_that_does_not_matter_only_costs_some_learning():
    truth = pb.models.normal_gamma(0, 1, 3, 2)
    bandits = {"plain": pb.Bandit(truth, 3), "tight": pb.Bandit(pb.models.linear(0, 1, 3, 2, 1e9), 3)}
    summary = race(truth, bandits, contexts=CONTEXTS, runs=1000).summary()
    assert summary["excess"].max() < 4 * summary["excess_se"].max()


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        (MODEL, {}, "truth takes a context"),
        (pb.models.gaussian(0, 1, 1), {}, "bandit 'it' takes a context"),
        (MODEL, {"contexts": np.ones((5, 3))}, "has 3 features, but the model takes 2"),
        ({"arm": [0, 1], "reward": [1, 2]}, {"contexts": CONTEXTS}, "Use pb.evaluate"),
        (pb.RewardTable(CONTEXTS, np.ones((300, 3))), {}, "3 columns, for 2 arms"),
    ],
)
def test_a_race_that_lacks_something_says_what(truth, options, message):
    with pytest.raises(ValueError, match=message):
        race(truth, {"it": pb.Bandit(MODEL, 2, features=2)}, **options)


def test_a_tables_worth_goes_with_its_rewards_by_name():
    rewards = pd.DataFrame({"b": [1.0, 2.0], "a": [3.0, 4.0]})
    for arms in ([0, 1], ["a", "b"]):
        np.testing.assert_array_equal(*pb.RewardTable([0, 1], rewards, rewards[["a", "b"]]).for_arms(arms))


def test_an_array_beside_a_frame_is_taken_only_where_its_order_is_clear():
    rewards = pd.DataFrame({"b": [1.0, 2.0], "a": [3.0, 4.0]})
    for pair in [(rewards, rewards.to_numpy()), (rewards.to_numpy(), rewards)]:
        table = pb.RewardTable([0, 1], *pair)
        np.testing.assert_array_equal(*table.for_arms(["b", "a"]))
        with pytest.raises(ValueError, match="Give both as data frames"):
            table.for_arms(["a", "b"])


def test_a_table_needs_every_reward():
    with pytest.raises(ValueError, match="Row 1 of rewards has nan"):
        pb.RewardTable([[0], [1]], [[1, 2], [3, np.nan]])
