"""Arms that come and go, forgetting, aggregated batches, and the warning about the prior."""

import gc
import pickle
import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from probbandit.bandit.fingerprints import STRETCH
from tests.bandit.engines import HISTORY, MODELS, every_engine
from tests.engines.test_accuracy import assert_same_posterior
from tests.support import FAMILIES, assert_same_mean, observe, per_arm, table, trained

EXACT = MODELS["exact"]


@every_engine
@pytest.mark.slow
def test_a_new_arm_is_as_if_it_had_always_been_there(model):
    bandit = trained(model, {arm: HISTORY[arm] for arm in "ab"})
    bandit.add_arm("c")
    assert "c" in bandit.choose_many(500)
    pd.testing.assert_frame_equal(bandit.summary(), trained(model, {**HISTORY, "c": []}).summary(), atol=0.03)


def test_values_by_arm_need_a_new_model():
    bandit = trained(pb.models.gaussian([0, 1], 1, 1), {"a": [1.0], "b": []})
    for options, message in [
        ({}, "model="),
        ({"model": pb.models.gaussian([0, 1], 1, 1)}, "3 arms"),
        ({"model": MODELS["mcmc"]}, "rewards themselves"),
    ]:
        with pytest.raises(pb.ModelError, match=message):
            bandit.add_arm("c", **options)
    with pytest.raises(ValueError, match="'a' is repeated"):
        bandit.add_arm("a")
    assert bandit.arms == ["a", "b"]
    bandit.add_arm("c", model=pb.models.gaussian([0, 1, 5], 1, 1))
    assert bandit.summary()["mean"].tolist() == [0.5, 1, 5]


def test_a_new_model_must_leave_the_other_arms_alone_unless_that_is_meant():
    bandit = pb.Bandit(pb.models.gaussian([0, 1], 1, 1), ["a", "b"])
    with pytest.raises(pb.ModelError, match=r"other arms, at the site 'mean'.*carry_over"):
        bandit.add_arm("c", model=pb.models.gaussian([5, 0, 1], 1, 1))
    bandit.add_arm("c", model=pb.models.gaussian({"c": 5, "a": 0, "b": 1}, 1, 1))
    bandit.add_arm("d", model=pb.models.gaussian(7, 1, 1), carry_over=True)
    assert bandit.summary()["mean"].tolist() == [7] * 4


def test_a_prior_that_follows_the_number_of_arms_is_not_changed_in_silence():
    def model(n_arms, arm, reward=None):
        observe(dist.Bernoulli(per_arm("rate", dist.Beta(1, n_arms), n_arms)[arm]), reward)

    with pytest.raises(pb.ModelError, match="other arms"):
        pb.Bandit(model, 2).add_arm(2)


@pytest.mark.slow
def test_a_new_model_keeps_the_fitted_params():
    price = np.random.default_rng(0).normal(size=31)

    def items(count):
        def model(n_arms, arm, reward=None):
            mean = jax.nn.sigmoid(numpyro.param("level", -1.0) + numpyro.param("slope", 0.0) * price[:count])
            observe(
                dist.Bernoulli(per_arm("rate", dist.Beta(50 * mean, 50 * (1 - mean)), n_arms)[arm]), reward
            )

        return model

    clicks = np.random.default_rng(1).binomial(100, 1 / (1 + np.exp(3 + 0.8 * price[:30])))
    log = {"arm": np.arange(30), "trials": np.full(30, 100), "successes": clicks}
    prior = pb.fit_prior(items(30), log, arms=30)
    bandit = pb.Bandit(prior, 30)
    bandit.update_many(log)
    before = bandit.summary()["mean"]
    bandit.add_arm(30, model=items(31))
    new = jax.nn.sigmoid(prior.params["level"] + prior.params["slope"] * price[30])
    np.testing.assert_allclose(bandit.summary()["mean"], [*before, new], rtol=1e-6)


@pytest.mark.parametrize("name", ["alpha", "far", "cap"])
@pytest.mark.slow_after_first
def test_nothing_reads_a_rebound_variable(name):
    cell = {"alpha": 1.0, "far": 50.0, "cap": 1e4}

    def model(n_arms, arm, reward=None):
        mean = jnp.minimum(per_arm("mean", dist.Gamma(cell["alpha"], 10.0), n_arms), cell["far"])
        observe(dist.Normal(mean[arm]), None if reward is None else jnp.minimum(reward, cell["cap"]))

    bandit = pb.Bandit(model, ["a", "b"])
    cell[name] *= 2  # A later cell of the notebook.
    uses = [lambda: bandit.add_arm("c"), lambda: pickle.dumps(bandit), bandit.to_arviz]
    for use in uses + [lambda: bandit.update("a", 1.0)] * (name == "cap"):
        with pytest.raises(pb.ModelError, match="has changed since"):
            use()
    assert bandit.arms == ["a", "b"]


def test_a_new_arm_gets_its_first_pulls():
    bandit = trained(None, {"a": [1.0], "b": [0.0]}, policy=pb.policies.EpsilonGreedy(0))
    assert bandit.choose() == "a"
    bandit.add_arm("c")
    assert bandit.choose() == "c"


@every_engine
@pytest.mark.slow
def test_a_retired_arm_is_counted_and_never_chosen(model):
    bandit = trained(model, HISTORY)
    bandit.choose()
    bandit.retire_arm("a")
    for _ in range(30):
        bandit.update("a", 2.5)
        assert "a" not in [
            bandit.choose(),
            bandit.decide(floor=0.5).arm,
            *bandit.rank(2),
            *bandit.choose_many(9),
        ]
    summary = bandit.summary()
    assert summary.loc["a", ["n", "prob_best", "retired"]].tolist() == [34, 0, True]
    assert summary["prob_best"].sum() == pytest.approx(1)
    bandit.retire_arm("b")
    assert bandit.should_stop(0)
    with pytest.raises(ValueError, match="last arm"):
        bandit.retire_arm("c")
    bandit.add_arm("a")
    assert (bandit.retired, bandit.choose()) == (["b"], "a")


def test_forgetting_on_paper():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 2, half_life=4)
    bandit.update_many({"arm": [0] * 8, "reward": [1] * 8})
    for _ in range(4):
        bandit.update(1, 0)
    summary, failures = bandit.summary(), sum(0.5 ** (np.arange(4) / 4))
    np.testing.assert_allclose(
        summary[["n", "effective_n", "mean"]], [[8, 4, 5 / 6], [4, failures, 1 / (2 + failures)]]
    )
    assert "Forgetting" in bandit.explain()


@every_engine
def test_forgetting_widens_the_next_draws_towards_the_prior(model):
    bandit = trained(model, {"a": [2.4, 2.6] * 100, "b": [0.0, 1.0] * 100, "c": []}, half_life=10)
    before = bandit.draws(2000)[:, 0].std()
    assert "b" not in bandit.choose_many(500, exclude=["c"])
    for reward in [0.4, 1.6] * 125:
        bandit.update("c", reward)
    assert bandit.draws(2000)[:, 0].std() > 3 * before
    assert 150 < bandit.choose_many(500, exclude=["c"]).count("b") < 350


@pytest.mark.parametrize("engine", ["collapsed", "mcmc"])
def test_sampled_engines_forget_as_the_exact_one_does(engine):
    model = MODELS[engine]
    bandit = trained(model, {arm: rewards * 8 for arm, rewards in HISTORY.items()}, half_life=2)
    bandit.update("b", 1.6)
    bandit.update("b", 1.6)
    bandit.update_many({"arm": ["c"] * 4, "reward": [0.3] * 4})
    # The first batch now counts for an eighth, and the single rewards for 0.43 together.
    held = bandit._state.engine.observations
    count = (
        held.statistics.count
        if engine == "collapsed"
        else np.bincount(held.detail.rows.arm, held.detail.rows.count)
    )
    np.testing.assert_allclose(count, bandit.summary()["effective_n"])
    np.testing.assert_allclose(count, [4, 2 + (1 + 0.5**0.5) / 4, 7])


@pytest.mark.parametrize(
    ("policy", "batch_size", "delay"), [(pb.policies.Thompson(), 1, 0), (pb.policies.TS14(), 5, 7)]
)
@pytest.mark.slow
def test_simulation_forgets_as_a_live_bandit_does(policy, batch_size, delay):
    pools = {"a": [0.5, 1.5, 2.5], "b": [-0.5, 0.5, 1.5]}

    def live(seed):
        rng, bandit = (
            np.random.default_rng(seed),
            pb.Bandit(EXACT, ["a", "b"], policy=policy, half_life=6, seed=seed),
        )
        pulled, learnt = [], 0
        while len(pulled) < 100:
            pulled += bandit.choose_many(batch_size)
            due = pulled[learnt : max(len(pulled) - delay, 0)]
            learnt += len(due)
            rewards = [pools[arm][rng.integers(3)] + rng.normal(0, 1e-3) for arm in due]
            bandit.update(*due, *rewards) if batch_size == 1 else bandit.update_many(
                {"arm": due, "reward": rewards}
            )
        return pulled.count("b")

    regrets = [live(seed) for seed in range(100)]
    bandits = {
        half_life: pb.Bandit(EXACT, ["a", "b"], policy=policy, half_life=half_life) for half_life in (6, None)
    }
    summary = pb.simulate(
        table(pools), bandits, horizon=100, runs=1000, batch_size=batch_size, delay=delay, seed=0
    ).summary()
    assert_same_mean(*summary.iloc[0][["regret", "se"]], np.mean(regrets), stats.sem(regrets))
    assert summary["regret"].iloc[0] > 1.5 * summary["regret"].iloc[1]


@every_engine
def test_an_aggregated_batch_gives_the_same_posterior(model):
    rows = pd.DataFrame(table({arm: rewards * 3 for arm, rewards in HISTORY.items()}))
    expected = trained(model, {arm: rewards * 3 for arm, rewards in HISTORY.items()}).summary()
    summaries = rows.groupby("arm")["reward"].agg(count="size", mean="mean", sd="std").reset_index()
    for log in [pb.read_log(rows.value_counts().reset_index(), count="count"), summaries]:
        bandit = pb.Bandit(model, list(HISTORY), seed=0)
        if log is summaries and model is MODELS["mcmc"]:
            with pytest.raises(pb.ModelError, match="rewards themselves"):
                bandit.update_many(log)
        else:
            bandit.update_many(log)
            assert_same_posterior(bandit.summary(), expected, ess=1000)


def test_estimates_summaries_and_binarized_histograms():
    bandit = pb.Bandit(pb.models.gaussian(0, 2, 7), 1)
    bandit.update_many(pb.read_log({"mean": [3], "se": [2]}, arm=None))
    assert bandit.summary().loc[0, ["mean", "sd"]].tolist() == pytest.approx([1.5, 2**0.5])
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 1, binarize=(0, 4), seed=0)
    bandit.update_many(pb.read_log({"arm": [0, 0], "reward": [1, 9], "count": [8e5, 2e5]}, count="count"))
    assert bandit.summary()["mean"][0] == pytest.approx(0.4, abs=0.002)
    with pytest.raises(ValueError, match="cannot come from rewards that are 0 or 1"):
        pb.Bandit(pb.models.beta_bernoulli(), 1).update_many(
            {"arm": [0], "count": [50], "mean": [0.5], "sd": [0.1]}
        )


@every_engine
def test_a_prior_on_the_wrong_scale_is_warned_of_once(model):
    bandit = trained(model, HISTORY)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for reward in np.random.default_rng(0).normal(5000, 100, 100):
            bandit.update("b", reward)
    (warning,) = caught
    assert warning.category is pb.PriorConflictWarning
    assert warning.filename == __file__
    assert all(words in str(warning.message) for words in ("arm 'b'", "fit_prior"))
    assert bandit._state.n_rewards == 109


@pytest.mark.parametrize(
    ("model", "rewards"),
    [
        (EXACT, np.linspace(1, 1.001, 20)),
        (pb.models.gaussian(0, 1, 1), np.linspace(-500, 500, 20)),
        (pb.models.beta_bernoulli(2, 130), [0, 1] * 100),
        (pb.models.gamma_poisson(3, 2), [4000]),
    ],
)
def test_other_conflicts(model, rewards):
    with pytest.warns(pb.PriorConflictWarning):
        trained(model, {"a": rewards})


@pytest.mark.parametrize(
    "model", [model for model, _ in FAMILIES.values()] + [pb.models.normal_gamma(0, 1, 0.6, 1)]
)
@pytest.mark.slow
def test_rewards_from_the_model_itself_raise_no_alarm(model):
    arm = np.tile(np.arange(300), 40)
    sites = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(300, arm)
    reward = np.asarray(sites["reward"]["value"])
    reward = sites["reward_values"]["value"][reward] if "reward_values" in sites else reward
    bandit = pb.Bandit(model, 300)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for pair in zip(arm.tolist(), reward.tolist(), strict=True):
            bandit.update(*pair)
    assert not caught


def test_the_exact_engines_memory_does_not_grow():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 10, seed=0)

    def memory_after(rounds):
        for step in range(rounds):
            bandit.update(bandit.choose(), step % 2)
        gc.collect()  # It empties Python's lists of freed objects too.
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    growth = -memory_after(2 * STRETCH) + memory_after(10 * STRETCH)  # A buffer fills and empties in each.
    tracemalloc.stop()
    assert growth < 20_000
