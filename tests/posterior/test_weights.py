"""Thompson sampling's weights, against SciPy and against brute force."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

import probbandit as pb
from probbandit.engines.ranking import NormalMixture, StudentTs
from probbandit.posterior.correlated import MOST_DRAWS, chances_of_mixture
from probbandit.posterior.grid import chances_on_grid
from tests.support import observe, per_arm


def betas(alpha, beta):
    return pb.models.beta_bernoulli(alpha, beta), list(map(stats.beta, alpha, beta, strict=True))


def normals(mean, sd):
    return pb.models.gaussian(mean, sd, 1), list(map(stats.norm, mean, sd, strict=True))


def students(df, loc, scale):
    alpha = np.divide(df, 2)
    return pb.models.normal_gamma(loc, 1, alpha, alpha * np.square(scale)), list(
        map(stats.t, df, loc, scale, strict=True)
    )


def gammas(model, family, shape, rate, scale):
    return model(shape, rate), [family(own, scale=size) for own, size in zip(shape, scale, strict=True)]


CASES = {
    "flat": betas([1, 1, 2], [1, 2, 1]),
    "skewed": betas([0.5, 1, 2, 30], [90, 300, 1000, 9970]),
    "piled at the ends": betas([0.3, 0.4, 5], [0.5, 3, 5]),
    "a billion views": betas([3e7, 3.001e7, 4], [97e7, 97e7, 140]),
    "a leader and laggards": betas([2100, 190, 15, 3, 1], [7900, 810, 85, 27, 9]),
    "widths apart": normals([0, 0.3, -4, 0.29], [1, 1e-4, 5, 0.01]),
    "a spike in a tail": normals([0, -2.5], [1, 1e-6]),
    "far from zero": normals([1e9, 1e9 + 1], [1, 2]),
    "Cauchy": students([1, 1, 1], [0, 1, -3], [1, 1, 4]),
    "heavy and light": students([2, 3, 5000], [0, 0.5, 1], [1, 0.3, 0.02]),
    "a heavy spike": students([1, 200], [-0.7, 0], [1e-3, 1]),
    "counts": gammas(pb.models.gamma_poisson, stats.gamma, [0.5, 50, 3], [1, 25, 2], [1, 1 / 25, 1 / 2]),
    "waits": gammas(pb.models.gamma_exponential, stats.invgamma, [1, 900, 3], [2, 999, 2], [2, 999, 2]),
}


def integrated(arms, minimize=False):
    """Over each arm's own levels, the chance that it beats the rest."""

    def chance(own):
        others = [arm for arm in arms if arm is not own]
        knots = own.cdf([arm.ppf(level) for arm in others for level in (1e-6, 0.5, 1 - 1e-6)])

        def beats_all(level):
            return np.prod([(arm.sf if minimize else arm.cdf)(own.ppf(level)) for arm in others], axis=0)

        pieces = itertools.pairwise(np.unique([0, *knots, 1]))
        return sum(integrate.fixed_quad(beats_all, *ends, n=200)[0] for ends in pieces)

    return np.array([chance(own) for own in arms])


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_independent_arms(name, minimize):
    model, arms = CASES[name]
    bandit = pb.Bandit(model, len(arms), minimize=minimize)
    np.testing.assert_allclose(bandit.weights(), integrated(arms, minimize), atol=1e-4)
    np.testing.assert_allclose(bandit.weights(exclude=[0]), [0, *integrated(arms[1:], minimize)], atol=1e-4)


def test_a_grid_is_right_or_says_that_it_is_not():
    generator = np.random.default_rng(0)
    n_resolved = 0
    for _ in range(40):
        df, loc = 10 ** generator.uniform(0, 3, (3, 1)), generator.normal(size=(3, 1))
        scale = 10 ** generator.uniform(-8, 1, (3, 1))
        if (found := chances_on_grid(StudentTs(loc, scale * df**0.5, df / 2))) is not None:
            arms = list(map(stats.t, df.flat, loc.flat, scale.flat, strict=True))
            np.testing.assert_allclose(found, integrated(arms), atol=1e-3)
            n_resolved += 1
    assert 0 < n_resolved < 40


def test_one_narrow_arm_among_a_thousand_wide_ones():
    model = pb.models.gaussian(np.append(3.2, np.zeros(999)), np.append(1e-3, np.ones(999)), 1)
    assert pb.Bandit(model, 1000).weights()[0] == pytest.approx(stats.norm.cdf(3.2) ** 999, abs=1e-4)


def test_arms_with_prices_of_their_own():
    price = np.array([1.0, -2.0, 3.0])

    def priced(prior, likelihood):
        def model(n_arms, arm, reward=None):
            mean = per_arm("mean", prior, n_arms)[arm]
            numpyro.deterministic("expected_reward", jnp.asarray(price)[arm] * (mean - 0.3))
            observe(likelihood(mean), reward)

        return pb.Bandit(model, 3).weights()

    expected = integrated([stats.norm(0.2 * own, abs(own)) for own in price])
    np.testing.assert_allclose(priced(dist.Normal(0.5, 1), dist.Normal), expected, atol=1e-4)
    expected = integrated([stats.beta(2, 2, min(-0.3 * own, 0.7 * own), abs(own)) for own in price])
    np.testing.assert_allclose(priced(dist.Beta(2, 2), dist.Bernoulli), expected, atol=1e-4)


@pytest.mark.parametrize(("n_arms", "n_shared"), [(2, 3), (3, 1), (10, 12), (300, 5)])
@pytest.mark.parametrize("has_own", [False, True])
def test_correlated_arms(n_arms, n_shared, has_own):
    generator = np.random.default_rng(0)
    shares, loadings = np.array([0.7, 0, 0.3]), generator.normal(size=(3, n_arms, n_shared + 1))
    sd, n_draws = generator.random((3, n_arms)) * has_own, 4_000_000 // n_arms
    expected = np.zeros(n_arms)
    for share, own, common in zip(shares, sd, loadings, strict=True):
        draws = generator.normal(size=(n_draws, n_shared)) @ common[:, :-1].T + common[:, -1]
        draws += generator.normal(size=draws.shape) * own
        expected += share * np.bincount(draws.argmax(axis=1), minlength=n_arms) / n_draws
    # What the arms have in common is far beyond single precision, and changes nothing.
    mixture = NormalMixture(shares, sd if has_own else None, loadings + 1e9)
    found = np.array([chances_of_mixture(mixture, MOST_DRAWS, seed) for seed in range(50)])
    variance = expected * (1 - expected) + 1e-3
    assert (abs(found.mean(axis=0) - expected) < 5 * np.sqrt(variance * (1 / n_draws + 1 / 50 / 4096))).all()
    assert found.var(axis=0).sum() < 1.5 * variance.sum() / 4096
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-12)


def test_correlated_arms_that_are_the_same_share_their_wins():
    mixture = NormalMixture(np.ones(1), None, np.array([[[0.0, 0], [0, 0], [1, 0]]]))
    np.testing.assert_allclose(chances_of_mixture(mixture, MOST_DRAWS, 0), [0.25, 0.25, 0.5], atol=0.03)
