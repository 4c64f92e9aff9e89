"""Contextual posteriors, against closed forms and NumPyro's NUTS."""

from fractions import Fraction

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS

import probbandit as pb
from tests.support import assert_shares, observe, per_arm, regression_rows, textbook_regression, trained

AT = np.array([0.3, -1.0, 2.0])
PRIOR = np.array([1.0, 0, 0, 0]), np.diag([2.0, 0.25, 0.25, 0.25])
NOISES = {
    "arm": (pb.models.linear(1, 0.5, 3, 2, 4), {}),
    "shared": (pb.models.linear(1, 0.5, 3, 2, 4, noise="shared"), {"shared": True}),
    "known": (pb.models.linear(1, 0.5, ridge=4, reward_sd=1.5), {"variance": 2.25}),
}


def learnt(model, log, **options):
    bandit = pb.Bandit(model, 3, seed=0, **options)
    bandit.update_many(log)
    return bandit


def live_moments(bandit, at):
    """Of the posterior that decisions use, which takes rewards one at a time."""
    return np.array(bandit._state.engine.posterior(at[None], 0).moments())[..., 0]


def play(bandit, log):
    for arm, context, reward in zip(log["arm"].tolist(), log["context"], log["reward"], strict=True):
        bandit.choose(context=context)
        bandit.update(arm, reward, context=context)


def by_nuts(model, log):
    mcmc = MCMC(NUTS(model), num_warmup=400, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0), 3, **log)
    draws = mcmc.get_samples()
    return np.asarray(draws["intercept"] + draws["slopes"] @ AT)


def assert_like(summary, draws, tolerance):
    np.testing.assert_allclose((summary["mean"] - draws.mean(axis=0)) / summary["sd"], 0, atol=tolerance)
    np.testing.assert_allclose(summary["sd"], draws.std(axis=0), tolerance)


@pytest.mark.parametrize("noise", NOISES)
def test_one_row_at_a_time_or_in_batches_is_the_textbook_posterior(noise):
    (model, how), log = NOISES[noise], regression_rows(700)
    expected = textbook_regression(log, AT, *PRIOR, **how)[:2]
    singly, in_batches = pb.Bandit(model, 3), pb.Bandit(model, 3)
    play(singly, log)
    for rows in np.split(np.random.default_rng(0).permutation(700), [3, 10, 400]):
        in_batches.update_many({name: column[rows] for name, column in log.items()})
        in_batches.choose(context=AT)
    for bandit in (singly, in_batches):
        np.testing.assert_allclose(bandit.summary(context=AT)[["mean", "sd"]].T, expected, 1e-9)
        np.testing.assert_allclose(live_moments(bandit, AT), expected, 1e-9)


@pytest.mark.slow
def test_the_linear_posterior_matches_nuts():
    model, log = NOISES["arm"][0], regression_rows(45)
    assert_like(learnt(model, log).summary(context=AT), by_nuts(model, log), 0.1)


@pytest.mark.parametrize("engine", ["gaussian", "mcmc"])
@pytest.mark.slow
def test_the_logistic_posterior_matches_nuts_and_follows_single_rewards(engine):
    model, log = pb.models.logistic(1.0), regression_rows(150)
    log["reward"] = 1.0 * (log["reward"] > 0)
    bandit = learnt(model, {name: column[:140] for name, column in log.items()}, engine=engine)
    play(bandit, {name: column[140:] for name, column in log.items()})
    draws = 1 / (1 + np.exp(-by_nuts(model, log)))
    assert bandit.engine == engine
    assert_like(bandit.summary(context=AT), draws, 0.12)
    np.testing.assert_allclose(
        bandit.weights(context=AT), np.bincount(draws.argmax(1), None, 3) / 3000, atol=0.07
    )


def test_mcmc_on_a_linear_model_agrees_with_its_closed_form():
    model, log = NOISES["arm"][0], regression_rows(60)
    exact, sampled = learnt(model, log), learnt(model, log, engine="mcmc")
    assert_like(sampled.summary(context=AT), exact.draws(50_000, context=AT), 0.1)
    contexts = np.repeat([AT, -AT], 500, axis=0)
    choices = np.reshape(sampled.choose_many(context=contexts), (2, -1))
    for own, at in zip(choices, (AT, -AT), strict=True):
        np.testing.assert_allclose(np.bincount(own, None, 3) / 500, exact.weights(context=at), atol=0.1)


@pytest.mark.slow
def test_a_model_may_index_numpy_by_arm_and_take_its_support_from_the_context():
    prices = np.array([1.0, 3.0])

    def baskets(n_arms, arm, reward=None, context=None):
        rate = per_arm("rate", dist.Beta(2, 2), n_arms)
        numpyro.deterministic("expected_reward", prices[arm] * rate[arm] * context[:, 0])
        observe(dist.Binomial(context[:, 0].astype(int), rate[arm]), reward)

    bandit = pb.Bandit(baskets, 2, policy=pb.policies.Horizon(100), seed=0)
    bandit.update_many({"arm": [0, 1, 1], "reward": [30, 2, 7], "context": [[40], [10], [20]]})
    with pytest.raises(ValueError, match="finite density"):
        bandit.update(0, 6, context=[5])
    np.testing.assert_allclose(bandit.summary(context=[10])["mean"], [10 * 32 / 44, 30 * 11 / 34], 0.02)
    assert bandit.choose_many(context=[[10], [20]]) == [1, 1]


@pytest.mark.parametrize("context", [[], [0.0, 0.0]])
def test_an_intercept_alone_is_the_normal_gamma_bandit(context):
    rewards = {"a": [1.0, 2.5, 0.3], "b": [2.0, 2.2], "c": []}
    plain = trained(pb.models.normal_gamma(1, 0.5, 3, 2), rewards)
    bandit = pb.Bandit(NOISES["arm"][0], list(rewards), seed=0)
    for arm, own in rewards.items():
        for reward in own:
            bandit.update(arm, reward, context=context)
    np.testing.assert_allclose(bandit.summary(context=context), plain.summary(), 1e-9)
    assert_shares([bandit.choose(context=context) for _ in range(4000)], list(rewards), plain.weights())


def test_shared_noise_is_shared_in_each_draw():
    draws = pb.Bandit(NOISES["shared"][0], 2, seed=0).draws(20_000, context=AT)
    sizes = np.log(abs(draws - 1))
    # The variance of log sd is trigamma(3) / 4, and that of the log of a normal's size is pi ** 2 / 8.
    assert np.corrcoef(sizes.T)[0, 1] == pytest.approx(0.0987 / (0.0987 + np.pi**2 / 8), abs=0.028)


def exact_ridge(context, reward, at):
    """The posterior mean and unit variance under a unit prior, in rational arithmetic, for whole numbers."""
    terms = np.column_stack([np.ones(len(context), int), context]).astype(object)
    size = terms.shape[1]
    at = np.array([1, *map(int, at)], object)
    rows = np.column_stack([terms.T @ terms + np.eye(size, dtype=int), terms.T @ reward.astype(object), at])
    rows = rows * Fraction(1)
    for pivot in range(size):
        rows[pivot] /= rows[pivot, pivot]
        rows -= np.outer(rows[:, pivot] * (np.arange(size) != pivot), rows[pivot])
    return map(float, at @ rows[:, size:])


def test_a_million_rows_of_collinear_and_badly_scaled_features_stay_accurate():
    generator, n_rows = np.random.default_rng(0), 1_000_000
    clock, small = 1_700_000_000 + np.arange(n_rows), generator.integers(-3, 4, n_rows)
    context = np.column_stack([clock, small, small, 10**8 * small + generator.integers(2, size=n_rows)])
    reward = 10**6 + 2 * small + np.round(generator.normal(0, 3, n_rows)).astype(int)
    bandit = pb.Bandit(pb.models.linear(0, 1, ridge=1, reward_sd=3), 1)
    log = {"arm": np.zeros(n_rows, int), "context": context.astype(float), "reward": reward.astype(float)}
    play(bandit, {name: column[:3000] for name, column in log.items()})
    bandit.update_many({name: column[3000:-3000] for name, column in log.items()})
    play(bandit, {name: column[-3000:] for name, column in log.items()})
    mean, doubt = exact_ridge(context, reward, context[-1])
    found_mean, found_sd = live_moments(bandit, log["context"][-1]).ravel()
    assert found_sd == pytest.approx(3 * doubt**0.5, rel=1e-3)
    assert found_mean == pytest.approx(mean, abs=0.01 * found_sd)


def test_rewards_and_prior_shifted_by_a_billion_give_the_same_posterior_shifted():
    log = regression_rows(300)
    shifted = pb.Bandit(pb.models.linear(1e9 + 1, 0.5, 3, 2, 4), 3)
    play(shifted, {**log, "reward": log["reward"] + 1e9})
    expected = textbook_regression(log, AT, *PRIOR)[:2]
    np.testing.assert_allclose(live_moments(shifted, AT) - [[1e9], [0]], expected, atol=1e-4)


def test_forgetting_weights_each_row_by_its_age():
    log = regression_rows(40)
    bandit = pb.Bandit(pb.models.linear(0, 1, ridge=1, reward_sd=1), 3, half_life=10)
    play(bandit, log)
    terms, kept = np.column_stack([np.ones(40), log["context"]]), 0.5 ** (np.arange(40)[::-1] / 10)
    weighted = terms.T * kept * (log["arm"] == 1)
    expected = np.append(1, AT) @ np.linalg.solve(weighted @ terms + np.eye(4), weighted @ log["reward"])
    assert bandit.summary(context=AT)["mean"][1] == pytest.approx(expected, rel=1e-9)
