"""The sampled engines in live use and in simulation."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probbandit as pb
from models.outliers import outliers
from probbandit.engines.mcmc import sampler
from tests.bandit.test_bandit import play
from tests.engines.hierarchies import normal, normal_gamma
from tests.engines.test_accuracy import assert_same_posterior
from tests.policies.test_policies import BAYESIAN
from tests.support import assert_same_mean, compilations, observe, per_arm, shares, table, trained

both_engines = pytest.mark.parametrize("model", [normal, outliers], ids=["collapsed", "mcmc"])
HISTORY = {"a": [1.0, 2.0, 1.4, 0.9], "b": [1.6, 0.8], "c": [0.2, 1.1, 0.7]}


def refits(bandit):
    return bandit._state.engine.n_refits


def test_an_engine_that_cannot_serve_the_model_is_an_error():
    with pytest.raises(pb.ModelError, match="not conjugate"):
        pb.Bandit(normal, 3, engine="exact")
    with pytest.raises(pb.ModelError, match="no latent that the arms share"):
        pb.Bandit(outliers, 3, engine="collapsed")
    assert "because its StudentT likelihood is not log-concave" in pb.Bandit(outliers, 3).explain()


@both_engines
def test_before_any_reward_it_draws_from_the_prior_with_equal_shares(model):
    bandit = pb.Bandit(model, 3, seed=0)
    # The prior's draws are finite in number too, so the error is about twice the binomial one.
    np.testing.assert_allclose(shares(bandit.choose_many(20_000), range(3)), 1 / 3, atol=0.025)
    assert refits(bandit) == 0
    assert "straight from the prior" in bandit.explain()


@both_engines
def test_many_decisions_match_prob_best_and_only_refresh_renews_their_pool(model):
    bandit = trained(model, HISTORY)
    chosen = []
    for n_refits in range(1, 5):
        bandit.refresh()
        chosen += [*bandit.choose_many(2500), bandit.choose()]
        assert refits(bandit) == n_refits
    np.testing.assert_allclose(shares(chosen, HISTORY), bandit.summary()["prob_best"], atol=0.045)


@both_engines
def test_decisions_between_refits_take_in_new_rewards(model):
    bandit = trained(model, {arm: rewards * 5 for arm, rewards in HISTORY.items()})
    bandit.choose()
    before = bandit.summary()["prob_best"]
    for reward in (1.9, 1.9, 1.9):
        bandit.update("b", reward)
    after = bandit.summary()["prob_best"]
    assert after["b"] > before["b"] + 0.15
    np.testing.assert_allclose(shares(bandit.choose_many(2000), HISTORY), after, atol=0.075)
    assert refits(bandit) == 1


@both_engines
@pytest.mark.slow
def test_looking_is_repeatable_and_changes_no_choice(model):
    watched, unwatched = trained(model, HISTORY), trained(model, HISTORY)
    pd.testing.assert_frame_equal(watched.summary(), watched.summary())
    first = play(watched, [1.0] * 10)
    watched.draws(10_000)
    assert "Health: good" in watched.explain()
    assert first + play(watched, [0.5] * 60) == play(unwatched, [1.0] * 10 + [0.5] * 60)


@both_engines
@pytest.mark.slow
def test_many_refits_compile_little_keep_little_and_end_where_a_cold_fit_does(model):
    rng = np.random.default_rng(0)
    arm = rng.integers(3, size=(250, 20))
    reward = np.round(arm + rng.normal(size=arm.shape), 1)
    bandit = trained(model, {0: [0], 1: [], 2: []})
    with compilations() as compiled:
        for step in range(250):
            if step == 200:
                tracemalloc.start()
            bandit.update_many({"arm": arm[step], "reward": reward[step]})
            bandit._state.engine._uses += 10**6
            bandit.choose()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert refits(bandit) == 250
    assert len(compiled) <= 6
    assert held < 1.5e6
    cold = trained(model, {0: [0], 1: [], 2: []}, seed=1)
    cold.update_many({"arm": arm.ravel(), "reward": reward.ravel()})
    assert_same_posterior(bandit.summary(), cold.summary(), ess=500)


@pytest.mark.parametrize(
    ("make", "engine"), [(pb.models.hierarchical_normal, "collapsed"), (pb.models.gaussian, "mcmc")]
)
@pytest.mark.slow
def test_other_hyperparameters_compile_nothing_and_give_their_own_posterior(make, engine):
    def posterior_mean(location, scale):
        bandit = pb.Bandit(make(location, scale, 1.0), 3, engine=engine, seed=0)
        bandit.update_many({"arm": [0, 1], "reward": [location - 1, location + 1]})
        bandit.choose()
        return bandit.summary()["mean"][2]

    assert posterior_mean(5.0, 2.0) == pytest.approx(5, abs=0.3)
    with compilations() as compiled:
        assert posterior_mean(-40.0, 1.5) == pytest.approx(-40, abs=0.3)
    assert compiled == []


@pytest.mark.slow
def test_more_rows_than_the_first_buffer_holds():
    rewards = 10 + np.random.default_rng(0).standard_t(4, 5000)
    summary = trained(outliers, {"a": rewards, "b": [], "c": []}).summary()
    # A Student-t location has the Fisher information (df + 1) / (df + 3).
    assert summary["sd"]["a"] == pytest.approx((5000 * 5 / 7) ** -0.5, rel=0.1)


@both_engines
def test_an_interrupted_refit_loses_nothing(model, monkeypatch):
    bandit = trained(model, HISTORY)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sampler, "advance", interrupt)
        for call in (bandit.choose, bandit.summary):
            with pytest.raises(KeyboardInterrupt):
                call()
    pd.testing.assert_frame_equal(bandit.summary(), trained(model, HISTORY).summary())
    assert bandit.choose() in HISTORY


@both_engines
@pytest.mark.slow
def test_threads_lose_no_update(model):
    bandit = pb.Bandit(model, 3, seed=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: play(bandit, [1.0, 2.0] * 50), range(4)))
    assert bandit.summary()["n"].sum() == bandit._state.engine.observations.statistics.count.sum() == 400


@pytest.mark.slow
def test_chains_that_disagree_warn_once_with_advice():
    def periodic(n_arms, arm, reward=None):
        observe(dist.Normal(jnp.cos(per_arm("angle", dist.Normal(0, 50), n_arms))[arm], 0.02), reward)

    bandit = trained(periodic, {"a": [0.5] * 5, "b": [0.1] * 5})
    with pytest.warns(pb.SamplerWarning, match="disagree about 'angle'.*separate modes"):
        bandit.choose()
    bandit.choose_many(3000)
    with pytest.warns(pb.SamplerWarning):
        bandit.summary()
    assert "Health: poor" in bandit.explain()


@pytest.mark.filterwarnings("ignore::probbandit.SamplerWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_chains_stranded_by_a_vague_prior_are_restarted(seed):
    def model(n_arms, arm, reward=None):
        observe(dist.Poisson(jnp.exp(per_arm("x", dist.Normal(0, 100), n_arms))[arm]), reward)

    rng, bandit, rewards = np.random.default_rng(seed), pb.Bandit(model, 3, seed=seed), {0: [], 1: [], 2: []}
    for _ in range(100):
        arm = bandit.choose()
        rewards[arm].append(rng.poisson(5 + 3 * arm))
        bandit.update(arm, rewards[arm][-1])
    # A flat prior on the log rate is Gamma(0, 0).
    assert_same_posterior(bandit.summary(), trained(pb.models.gamma_poisson(1e-9, 1e-9), rewards).summary())


@pytest.mark.filterwarnings("ignore::probbandit.SamplerWarning")
@pytest.mark.slow
def test_a_support_that_moves_with_a_latent_takes_a_surprising_reward():
    def model(n_arms, arm, reward=None):
        observe(dist.Uniform(0, per_arm("top", dist.Pareto(1.0, 3.0), n_arms)[arm]), reward)

    bandit = trained(model, {"a": [2.0, 40.0, 7.0]})
    with pytest.raises(ValueError, match="finite density"):
        bandit.update("a", -1)
    # The posterior is Pareto(40, 6).
    assert bandit.summary()["mean"]["a"] == pytest.approx(24, rel=0.05)


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        (dist.Poisson(0.5), dist.Normal, "'x' is discrete.*no one list of values"),
        (dist.Normal(), dist.Cauchy, "Cauchy.*expected_reward"),
        (
            dist.Normal(),
            lambda x: numpyro.factor("nowhere", -jnp.inf) or dist.Normal(x),
            "not finite at any draw",
        ),
    ],
)
def test_a_model_that_nuts_cannot_sample_is_refused(prior, likelihood, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.Bandit(lambda n, arm, reward=None: observe(likelihood(per_arm("x", prior, n)[arm]), reward), 2)


@pytest.mark.slow
def test_a_gradient_that_is_never_finite_is_an_error_that_keeps_the_rewards():
    def model(n_arms, arm, reward=None):
        x = per_arm("x", dist.Normal(), n_arms)
        observe(dist.Normal(jnp.where(x > 100, jnp.sqrt(x - 100), x)[arm]), reward)

    bandit = trained(model, HISTORY)
    with pytest.raises(pb.ModelError, match=r"cannot start.*jnp.where"):
        bandit.summary()
    assert "9 rewards" in repr(bandit)


@both_engines
@pytest.mark.parametrize("policy", BAYESIAN[1:], ids=str)
def test_every_posterior_policy_works(model, policy):
    bandit = trained(
        model, {"a": [1.0, 2.0] * 30, "b": [4.0, 5.0] * 30, "c": [-2.0, -1.0] * 30}, policy=policy
    )
    expected = {"a", "b"} if isinstance(policy, pb.policies.TopTwo) else {"b"}
    assert set(bandit.choose_many(40)) == expected


def fixed_hierarchy(n_arms, arm, reward=None):
    """Its shared latent is all but known, so it is gaussian(0, 1, 1)."""
    level = numpyro.sample("level", dist.Normal(0, 1e-3))
    observe(dist.Normal(per_arm("mean", dist.Normal(level, 1), n_arms)[arm], 1), reward)


@pytest.mark.parametrize(("batch_size", "delay", "policy"), [(1, 0, None), (20, 5, pb.policies.Horizon(80))])
@pytest.mark.slow
def test_simulated_regret_is_the_exact_engines(batch_size, delay, policy):
    model = pb.models.gaussian(0, 1, 1)
    bandits = {
        "exact": pb.Bandit(model, 3, policy=policy),
        "collapsed": pb.Bandit(fixed_hierarchy, 3, policy=policy),
        "mcmc": pb.Bandit(model, 3, policy=policy, engine="mcmc"),
    }
    regret = pb.simulate(
        model, bandits, horizon=80, runs=384, batch_size=batch_size, delay=delay, seed=0
    ).regret
    for engine in ("collapsed", "mcmc"):
        difference = regret[engine] - regret["exact"]
        assert_same_mean(difference.mean(), difference.sem(), 0, 0)


@pytest.mark.slow
def test_simulation_starts_from_the_bandits_rows_and_leaves_it_alone():
    pools = {"a": [9.0, 10.0, 11.0], "b": [11.0, 12.0, 13.0], "c": [7.0, 8.0, 9.0]}
    informed = trained(outliers, {arm: pool * 30 for arm, pool in pools.items()})
    bandits = {"informed": informed, "fresh": pb.Bandit(outliers, list(pools))}
    first, second = (pb.simulate(table(pools), bandits, horizon=60, runs=8, seed=0).regret for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert (first["informed"] == 0).all()
    assert 0 < first["fresh"].mean() < 60
    assert informed.summary()["n"].sum() == 270


def test_only_a_prior_that_treats_arms_alike_can_meet_random_arms():
    log = table({arm: [arm, arm + 1.0] * 25 for arm in range(3)})
    assert (
        pb.simulate(log, {"it": pb.Bandit(normal_gamma, 3)}, horizon=1, runs=4, seed=0).regret["it"].max()
        <= 2
    )
    ranked = pb.Bandit(pb.models.gaussian([0, 1, 2], 1, 1), 3, engine="mcmc")
    with pytest.raises(ValueError, match="differ by arm"):
        pb.simulate(log, {"it": ranked}, horizon=1, runs=4)
