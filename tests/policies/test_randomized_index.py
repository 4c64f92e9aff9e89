import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from probbandit.engines.unshared import own_variance, weight_of
from probbandit.variates import NumpyVariates
from tests.bandit.engines import HISTORY, MODELS
from tests.support import assert_shares, table, trained

INDEX = pb.policies.RandomizedIndex()
LEVEL = {"a": [0.3, 0.5] * 20, "b": [0.2, 0.4] * 8}


def test_two_normal_arms_on_paper():
    kappa, total = np.array([41, 17]), np.array([16, 4.8])
    z = 0.7 * np.log1p((56 + 2 * 30) / kappa) ** (2 / 3)
    lead = np.diff(total / kappa + z / kappa**0.5).item()
    second = stats.norm.cdf(lead / (0.1 * (1 / kappa).sum() ** 0.5))
    assert 0.1 < second < 0.9
    bandit = trained(pb.models.gaussian(0, 1, 1), LEVEL, policy=INDEX)
    np.testing.assert_allclose(bandit.weights(), [1 - second, second], atol=1e-4)
    arm, propensity = bandit.decide()
    assert propensity == pytest.approx(second if arm == "b" else 1 - second, abs=1e-4)


def test_costs_mirror_rewards():
    model, costs = pb.models.gaussian(0, 1, 1), {arm: -np.array(own) for arm, own in LEVEL.items()}
    for engine in ("exact", "gaussian"):
        np.testing.assert_allclose(
            trained(model, costs, policy=INDEX, minimize=True, engine=engine).weights(),
            trained(model, LEVEL, policy=INDEX, engine=engine).weights(),
            atol=1e-4,
        )


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.slow_after_first
def test_weights_are_the_chances_of_the_next_choice(model):
    bandit = trained(
        model, {"a": HISTORY["a"], "b": np.add(HISTORY["a"], 0.04), "c": [-3.0] * 4}, policy=INDEX
    )
    weights, choices = bandit.weights(exclude=["c"]), []
    assert weights["c"] == 0
    assert 0.1 < weights["a"] < 0.5
    for _ in range(400):
        choices.append(bandit.choose(exclude=["c"]))
        bandit._state.pending[:] = 0
    assert_shares(choices, "abc", weights)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.slow_after_first
def test_a_batch_tries_a_new_arm_and_then_exploits(model):
    history = {"good": [11.5, 12.5] * 100, "new": [], "poor": [0.0, 1.0] * 100}
    if model is not MODELS["mcmc"]:  # Their priors are centred near 1, and its prior near 10.
        history["good"] = [1.5, 2.5] * 100
    batch = trained(model, history, policy=INDEX).choose_many(300)
    assert batch[0] == "new"
    assert batch.count("good") > 150
    assert "poor" not in batch


def with_baseline(sd):
    def model(n_arms, arm, reward=None):
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", dist.Normal(0.0, 1.0))
        numpyro.deterministic("expected_reward", mean[arm] + numpyro.sample("unseen", dist.Normal(0.0, sd)))
        numpyro.sample("reward", dist.Normal(mean[arm], 1.0), obs=reward)

    return model


@pytest.mark.parametrize("engine", ["gaussian", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_uncertainty_that_the_arms_share_changes_nothing(engine):
    bandit = trained(with_baseline(30.0), LEVEL, policy=INDEX, engine=engine)
    state = bandit._state
    random = NumpyVariates(np.random.default_rng(0), (2, 1))
    found = state.engine.posterior(None, 0).unshared(state.engine.statistics.count, random)
    # An sd from 256 draws has a standard error of 4.4%.
    np.testing.assert_allclose(found.variance[:, 0] ** 0.5, [41**-0.5, 17**-0.5], rtol=0.15)
    np.testing.assert_allclose(found.weight[:, 0], [41, 17], rtol=0.15)


def test_own_variance_is_what_a_common_factor_leaves():
    own = np.array([0.01, 1.0, 2.0, 1e4])
    loadings = np.column_stack([np.diag(own**0.5), np.full(4, 5.0)])[:, None]
    np.testing.assert_allclose(own_variance(loadings, np.zeros((4, 1)))[:, 0], own, rtol=1e-6)
    np.testing.assert_allclose(own_variance(loadings[..., -1:], own[:, None])[:, 0], own, rtol=1e-6)


def test_a_quiet_or_certain_arm_does_not_make_the_others_look_unknown():
    count = np.array([[5000.0], [4000], [20], [20]])
    weight = weight_of(np.array([[1], [1], [1e-8], [0]]) / (count + 1), count)
    np.testing.assert_allclose(weight[:2], count[:2], rtol=0.05)


@pytest.mark.slow
def test_a_batch_of_contexts_is_scored_as_single_ones_are():
    generator = np.random.default_rng(0)
    log = {
        "arm": np.arange(300) % 3,
        "reward": generator.random(300) < 0.3,
        "context": generator.normal(size=(300, 2)),
    }
    contexts = generator.normal(size=(4, 2))
    for pooled in (False, True):
        bandit = pb.Bandit(pb.models.logistic(1.0, pooled=pooled), 3, policy=INDEX, seed=0)
        bandit.update_many(log)
        engine = bandit._state.engine

        def index(rows, engine=engine):
            state = pb.policies.State(engine.statistics, engine.posterior(rows, len(rows)), 0, 0)
            return np.array(INDEX.normal_scores(state, None))

        np.testing.assert_allclose(index(contexts), np.dstack([index(row[None]) for row in contexts]))


def test_it_is_saved_with_its_pending_decisions(tmp_path):
    bandit = trained(MODELS["exact"], HISTORY, policy=INDEX)
    bandit.choose_many(5)
    bandit.save(tmp_path / "bandit.json")
    pd.testing.assert_series_equal(pb.Bandit.load(tmp_path / "bandit.json").weights(), bandit.weights())


@pytest.mark.parametrize("policy", [INDEX, pb.policies.Horizon(5000), pb.policies.Thompson()], ids=str)
def test_the_weights_of_a_batch_are_its_shares(policy):
    bandit = trained(MODELS["exact"], HISTORY, policy=policy)
    weights = bandit.weights(batch_size=2000, exclude=["c"])
    assert 0.02 < weights["b"] < 0.5
    assert_shares(bandit.choose_many(2000, exclude=["c"]), "abc", weights)
    assert bandit.weights(batch_size=2000, floor=0.2).min() == pytest.approx(0.2)


@pytest.mark.parametrize("options", [{}, {"batch_size": 100}, {"batch_size": 20, "floor": 0.01}], ids=str)
@pytest.mark.slow_after_first
def test_it_has_less_regret_than_thompson_sampling(options):
    model = pb.models.normal_gamma(np.linspace(0, 1, 5), 5, 5, 3)
    bandits = {"index": pb.Bandit(model, 5, policy=INDEX), "thompson": pb.Bandit(model, 5)}
    regret = pb.simulate(model, bandits, horizon=500, runs=1000, seed=0, progress=False, **options).regret
    saved = regret["thompson"] - regret["index"]
    assert saved.mean() > 3 * saved.sem()


def test_a_plan_leaves_out_a_retired_arm():
    bandit = pb.Bandit(MODELS["exact"], list("abc"), policy=INDEX)
    bandit.retire_arm("c")
    truth = table({"a": [0.0, 2.0], "b": [0.0, 2.0], "c": [-100.0]})
    found = pb.simulate(truth, {"it": bandit}, horizon=100, batch_size=20, floor=0.01, runs=20, seed=0)
    assert (found.regret["it"] == 0).all()


def test_an_arm_that_the_model_rules_out_is_never_chosen():
    def model(n_arms, arm, reward=None, context=None):
        mean = numpyro.sample("mean", dist.Normal(0, 1).expand([n_arms]).to_event(1))[arm]
        numpyro.deterministic("expected_reward", jnp.where((arm == 0) & (context[:, 0] > 2), -jnp.inf, mean))
        numpyro.sample("reward", dist.Normal(mean, 1), obs=reward)

    bandit = pb.Bandit(model, 3, policy=INDEX, seed=0)
    assert bandit.weights(context=[3.0])[0] == bandit.weights(context=[3.0], batch_size=500)[0] == 0
    assert set(bandit.choose_many(20, context=[3.0])) == {1, 2}
