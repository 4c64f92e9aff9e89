"""Small helpers that several test modules share."""

import contextlib

import jax
import numpy as np
import numpyro
from scipy.special import gammaln

import probbandit as pb


def per_arm(name, distribution, n_arms):
    with numpyro.plate(f"{name}_arms", n_arms):
        return numpyro.sample(name, distribution)


def observe(distribution, reward):
    numpyro.sample("reward", distribution, obs=reward)


def table(rewards_by_arm):
    """A log's columns from {arm: rewards}."""
    return {
        "arm": [arm for arm, rewards in rewards_by_arm.items() for _ in rewards],
        "reward": np.concatenate([np.asarray(rewards, float) for rewards in rewards_by_arm.values()]),
    }


def trained(model, rewards_by_arm, **options):
    bandit = pb.Bandit(model, list(rewards_by_arm), **{"seed": 0, **options})
    bandit.update_many(table(rewards_by_arm))
    return bandit


def shares(choices, arms):
    return np.array([choices.count(arm) for arm in arms]) / len(choices)


def assert_shares(choices, arms, expected):
    """Within four binomial standard errors."""
    expected = np.broadcast_to(expected, len(arms))
    error = np.sqrt(expected * (1 - expected) / len(choices))
    assert (abs(shares(choices, arms) - expected) <= 4 * error + 1 / len(choices)).all(), shares(
        choices, arms
    )


def assert_same_mean(mean, se, other_mean, other_se):
    """Within four combined standard errors."""
    assert abs(mean - other_mean) <= 4 * np.hypot(se, other_se), (mean, se, other_mean, other_se)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each compilation."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


# One ready-made model for each family, and three rewards that it allows.
FAMILIES = {
    "Normal-Gamma": (pb.models.normal_gamma(1, 0.5, 3, 2), [0.4, 2.5, 1.1]),
    "Normal with known variances": (pb.models.gaussian(1, 2, 1.5), [0.4, 2.5, 1.1]),
    "Beta-Bernoulli": (pb.models.beta_bernoulli(2, 3), [1, 0, 1]),
    "Gamma-Poisson": (pb.models.gamma_poisson(3, 2), [0, 4, 1]),
    "Gamma-Exponential": (pb.models.gamma_exponential(5, 4), [0.4, 2.5, 1.1]),
    "Dirichlet-Categorical": (pb.models.dirichlet_categorical([5, 1, 2.5], [1, 2, 0.5]), [1, 5, 2.5]),
}


def regression_rows(n_rows, seed=0, n_arms=3, n_features=3):
    """A log whose arms have their own lines, and noise of 0.5, 1, 1.5 and so on."""
    generator = np.random.default_rng(seed)
    lines = np.random.default_rng(99).normal(size=(n_arms, n_features + 1))
    arm, context = generator.integers(n_arms, size=n_rows), generator.normal(size=(n_rows, n_features))
    mean = lines[arm, 0] + np.vecdot(lines[arm, 1:], context)
    return {"arm": arm, "context": context, "reward": generator.normal(mean, 0.5 + arm / 2)}


def textbook_regression(log, at, mean, covariance, variance=None, shared=False, alpha=3, beta=2):
    """Each arm's posterior mean and sd at a context, and the log evidence, from the rewards' joint Normal.

    The covariance of [intercept, slopes] is per unit of noise variance.
    """
    at, parts = np.append(1, at), []
    for arm in np.unique(log["arm"]):
        own = log["arm"] == arm
        terms = np.column_stack([np.ones(own.sum()), log["context"][own]])
        kernel, surprise = terms @ covariance @ terms.T + np.eye(own.sum()), log["reward"][own] - terms @ mean
        cross = terms @ covariance @ at
        solved, misfit = np.linalg.solve(kernel, cross), surprise @ np.linalg.solve(kernel, surprise)
        doubt = at @ covariance @ at - solved @ cross
        parts.append((at @ mean + solved @ surprise, doubt, own.sum(), misfit, np.linalg.slogdet(kernel)[1]))
    centre, doubt, count, misfit, volume = np.transpose(parts)
    evidence = -(volume + count * np.log(2 * np.pi)).sum() / 2
    if variance is not None:
        return (
            centre,
            (variance * doubt) ** 0.5,
            evidence - (count * np.log(variance) + misfit / variance).sum() / 2,
        )
    count, misfit = (count.sum(), misfit.sum()) if shared else (count, misfit)
    shape, rate = alpha + count / 2, beta + misfit / 2
    evidence += np.sum(gammaln(shape) - gammaln(alpha) + alpha * np.log(beta) - shape * np.log(rate))
    return centre, (doubt * rate / (shape - 1)) ** 0.5, evidence
