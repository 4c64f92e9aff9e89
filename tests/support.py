"""Small helpers that several test modules share."""

import contextlib

import jax
import numpy as np
import numpyro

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
