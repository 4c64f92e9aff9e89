"""prob_best, expected_loss and lift on the exact engine, against SciPy."""

import itertools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

import probbandit as pb
from models.robust_prior import robust_prior
from tests.support import observe, per_arm

CASES = {
    "normal": (
        pb.models.gaussian([0, 0.3, -4], [1, 0.01, 5], 1),
        [stats.norm(0, 1), stats.norm(0.3, 0.01), stats.norm(-4, 5)],
    ),
    "student": (pb.models.normal_gamma([0, 1], 1, [1, 40], [1, 10]), [stats.t(2, 0, 1), stats.t(80, 1, 0.5)]),
    "beta": (
        pb.models.beta_bernoulli([0.5, 30, 3e4], [9, 970, 1e6]),
        [stats.beta(0.5, 9), stats.beta(30, 970), stats.beta(3e4, 1e6)],
    ),
    "gamma": (pb.models.gamma_poisson([2, 50], [1, 20]), [stats.gamma(2), stats.gamma(50, scale=1 / 20)]),
    "inverse gamma": (
        pb.models.gamma_exponential([3, 9], [2, 9]),
        [stats.invgamma(3, scale=2), stats.invgamma(9, scale=9)],
    ),
    "dirichlet": (
        pb.models.dirichlet_categorical([0, 1], [[2, 3], [5, 6]]),
        [stats.beta(3, 2), stats.beta(6, 5)],
    ),
}
LEVELS = (np.arange(400_000) + 0.5) / 400_000


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow_after_first
def test_chances_losses_and_lift(name, minimize):
    model, arms = CASES[name]
    summary = pb.Bandit(model, len(arms), minimize=minimize).summary(control=0)

    def beaten(arm, worth):
        return arm.sf(worth) if minimize else arm.cdf(worth)

    quantiles = [arm.ppf(LEVELS) for arm in arms]
    wins = [
        np.prod([beaten(other, own) for other in arms if other is not arm], axis=0)
        for arm, own in zip(arms, quantiles, strict=True)
    ]
    np.testing.assert_allclose(
        summary["prob_best"], np.mean(wins, axis=1), atol=1e-3 if name == "dirichlet" else 1e-4
    )
    # The loss of the first arm is the area between its distribution function and the best's.
    knots = np.unique(
        [-np.inf, np.inf, *(arm.ppf(level) for arm in arms for level in (1e-6, 0.1, 0.9, 1 - 1e-6))]
    )
    first = sum(
        integrate.quad(lambda x: beaten(arms[0], x) - np.prod([beaten(arm, x) for arm in arms]), *ends)[0]
        for ends in itertools.pairwise(knots)
    )
    behind = np.array([arms[0].mean() - arm.mean() for arm in arms]) * (-1 if minimize else 1)
    np.testing.assert_allclose(
        summary["expected_loss"], first + behind, rtol=5e-4, atol=5e-4 * (name == "dirichlet")
    )
    lift = summary.loc[1]
    assert lift["lift"] == pytest.approx(arms[1].mean() - arms[0].mean())
    reached = [arms[0].sf(quantiles[1] - lift[end]).mean() for end in ("lift_lower", "lift_upper")]
    assert reached == pytest.approx([0.05, 0.95], abs=1e-3)
    assert lift["prob_beats_control"] == pytest.approx(beaten(arms[0], quantiles[1]).mean(), abs=1e-3)
    assert summary.loc[0, ["lift", "lift_lower", "lift_upper"]].tolist() == [0, 0, 0]


def test_one_narrow_arm_among_ten_thousand_wide_ones():
    sd = np.append(1e-3, np.ones(9999))
    summary = pb.Bandit(pb.models.gaussian(np.append(3.8, np.zeros(9999)), sd, 1), 10_000).summary()
    assert summary["prob_best"][0] == pytest.approx(stats.norm.cdf(3.8) ** 9999, abs=1e-4)
    assert summary["prob_best"].sum() == pytest.approx(1)


def test_a_mixture():
    summary = pb.Bandit(robust_prior([0, 0.5], 0.1, 1), 2).summary()
    pairs = [
        (one * other, np.hypot(a, b))
        for one, a in [(0.9, 0.1), (0.1, 1)]
        for other, b in [(0.9, 0.1), (0.1, 1)]
    ]
    assert summary["prob_best"][0] == pytest.approx(
        sum(share * stats.norm.cdf(-0.5 / sd) for share, sd in pairs), abs=1e-4
    )


def test_an_arm_of_fixed_worth():
    def model(n_arms, arm, reward=None):
        rate = per_arm("rate", dist.Beta(2, 3), n_arms)[arm]
        numpyro.deterministic("expected_reward", np.array([0.0, -2.0])[arm] * (rate - 0.5))
        observe(dist.Bernoulli(rate), reward)

    assert pb.Bandit(model, 2).summary()["prob_best"][1] == pytest.approx(
        stats.beta(2, 3).cdf(0.5), abs=1.5e-3
    )


def test_should_stop_compares_the_least_loss():
    bandit = pb.Bandit(pb.models.gaussian(0, 1, 1), 2)
    loss = np.pi**-0.5  # The mean of the larger of two standard normals.
    assert (bandit.should_stop(loss + 1e-3), bandit.should_stop(loss - 1e-3)) == (True, False)
    for alpha in (0.4, 0.9):
        assert not pb.Bandit(pb.models.normal_gamma(0, 1, alpha, 1), 2).should_stop(1e30)
    with pytest.raises(ValueError, match="max_loss must be 0 or more"):
        bandit.should_stop(-1)
