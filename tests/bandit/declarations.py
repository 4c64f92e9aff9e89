"""Models with inputs, logs for them, and NumPyro's own NUTS as their reference."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

from tests.support import per_arm

ARMS = ["coupon", "gift", "none"]
COUNTRIES = ["DE", "FR", "UK"]


def offers(n_arms, arm, n_days, day, n_country, country, age, reward=None):
    baseline = numpyro.sample("baseline", dist.Normal(-3, 1.5))
    with numpyro.plate("days", n_days):
        swing = numpyro.sample("swing", dist.Normal(0, 0.3))
    taste = numpyro.sample("taste", dist.Normal(0, 0.2).expand([n_arms, n_country]).to_event(2))
    with numpyro.plate("arms", n_arms):
        slope = numpyro.sample("slope", dist.Normal(0, 0.01))
    appeal = baseline + taste[arm, country] + slope[arm] * (age - 40)
    numpyro.deterministic("expected_reward", jax.nn.sigmoid(appeal))
    numpyro.sample("reward", dist.Bernoulli(logits=appeal + swing[day]), obs=reward)


def visits(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    arm, country, day = rng.integers([[3], [3], [5]], size=(3, n_rows))
    age = rng.choice([20, 40, 60], n_rows)
    logits = -1.5 + 0.4 * (arm == country) + 0.15 * day + 0.01 * (arm - 1) * (age - 40)
    dates = pd.Timestamp("2027-01-04") + pd.to_timedelta(day, "D")
    columns = {"arm": np.take(ARMS, arm), "day": dates, "country": np.take(COUNTRIES, country), "age": age}
    return pd.DataFrame(columns | {"reward": 1 * (rng.logistic(size=n_rows) < logits)})


def days(n_arms, arm, n_days, day, reward=None):
    """Linear and Normal, so that its posterior is known."""
    mean = per_arm("mean", dist.Normal(0, 1), n_arms)
    swing = per_arm("swing", dist.Normal(0, 0.5), n_days)
    numpyro.deterministic("expected_reward", mean[arm])
    numpyro.sample("reward", dist.Normal(mean[arm] + swing[day], 1.0), obs=reward)


def walk(n_arms, arm, n_days, day, reward=None):
    mean = per_arm("mean", dist.Normal(0, 1), n_arms)
    steps = per_arm("steps", dist.Normal(0, 0.5), n_days)
    numpyro.deterministic("expected_reward", mean[arm])
    numpyro.sample("reward", dist.Normal(mean[arm] + jnp.cumsum(steps)[day], 1.0), obs=reward)


def centred(n_arms, arm, n_days, day, reward=None):
    mean = per_arm("mean", dist.Normal(0, 1), n_arms)
    swing = per_arm("swing", dist.Normal(0, 0.5), n_days)
    numpyro.deterministic("expected_reward", mean[arm])
    numpyro.sample("reward", dist.Normal(mean[arm] + (swing - swing.mean())[day], 1.0), obs=reward)


EFFECTS = {days: np.eye, walk: np.tri, centred: lambda n_days: np.eye(n_days) - 1 / n_days}


def daily(n_rows, n_days=3, seed=0):
    rng = np.random.default_rng(seed)
    day = rng.permutation(np.arange(n_rows) % n_days)
    arm = 1 * (rng.random(n_rows) < (day + 1) / (n_days + 1))
    return pd.DataFrame({"arm": arm, "day": day, "reward": rng.normal(0.5 * arm + np.sin(2 * day))})


def gaussian_posterior(model, log):
    """Of the two arms' means."""
    day = np.unique(log["day"], return_inverse=True)[1]
    design = np.hstack([np.eye(2)[log["arm"]], 0.5 * EFFECTS[model](day.max() + 1)[day]])
    covariance = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
    return (covariance @ design.T @ log["reward"])[:2], np.diag(covariance)[:2] ** 0.5


def purchases(n_arms, arm, bought=None, amount=None):
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(2, 8))
        precision = numpyro.sample("precision", dist.Gamma(3, 200))
        mean = numpyro.sample("mean", dist.Normal(20, (0.5 * precision) ** -0.5))
    numpyro.deterministic("expected_reward", rate[arm] * mean[arm])
    numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
    with numpyro.handlers.mask(mask=bought == 1):
        numpyro.sample("amount", dist.Normal(mean[arm], precision[arm] ** -0.5), obs=amount)


def orders(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(2, size=n_rows)
    bought = 1 * (rng.random(n_rows) < 0.2 + 0.1 * arm)
    return pd.DataFrame(
        {"arm": arm, "bought": bought, "amount": np.where(bought, rng.normal(30 - 8 * arm, 9), np.nan)}
    )


def nuts(model, n_arms, **columns):
    """Draws of every site."""
    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=6000, progress_bar=False)
    columns = {
        name: own if np.isscalar(own) else jnp.asarray(np.asarray(own)) for name, own in columns.items()
    }
    sampler.run(jax.random.key(0), n_arms=n_arms, **columns)
    return {name: np.asarray(draws) for name, draws in sampler.get_samples().items()}


def assert_posterior(summary, mean, sd):
    assert (abs(summary["mean"] - mean) < 0.12 * sd).all(), (summary, mean, sd)
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.1)


def assert_draws(summary, draws):
    assert_posterior(summary, draws.mean(axis=0), draws.std(axis=0))
