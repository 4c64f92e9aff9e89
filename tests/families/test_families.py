import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import probbandit as pb
from probbandit import families
from probbandit.families import Categories, Statistics
from probbandit.families.shapes import log_rising
from probbandit.structure import bind, recognise
from probbandit.variates import NumpyVariates
from tests.support import FAMILIES


def statistics(rewards, values=None):
    return Statistics.of_rows(
        1,
        np.zeros(len(rewards), int),
        np.array(rewards, float),
        None if values is None else Categories(values),
    )


def evidence(family, rewards, values=None):
    base = family.log_base_measure(np.array(rewards)).sum() if family.log_base_measure else 0
    return family.log_evidence(statistics(rewards, values)).item() + base


def test_normal_gamma_update_on_paper():
    # Mean 3 and squares 8: beta gains 8/2 + (2 * 2 / 4) * (3 - 1)**2 / 2.
    posterior = families.NormalGamma(1.0, 2.0, 3.0, 4.0).updated(statistics([1, 5]))
    np.testing.assert_allclose(np.ravel(list(posterior.hyperparameters().values())), [2, 4, 4, 10])


def test_normal_evidence_matches_scipy():
    rewards = [0.4, 2.5, 1.1]
    known = stats.multivariate_normal([1] * 3, 9 * np.eye(3) + 4).logpdf(rewards)
    unknown = stats.multivariate_t([1] * 3, 2 / 3 * (np.eye(3) + 1 / 0.5), df=6).logpdf(rewards)
    assert evidence(families.Normal(1, 2, 3), rewards) == pytest.approx(known)
    assert evidence(families.NormalGamma(1, 0.5, 3, 2), rewards) == pytest.approx(unknown)


@pytest.mark.parametrize(("a", "b"), [(2, 3), (2.5, 1e-6)])
def test_evidence_of_large_counts_matches_scipy(a, b):
    assert evidence(families.GammaPoisson(a, b), [1e7]) == pytest.approx(
        stats.nbinom(a, b / (1 + b)).logpmf(1e7), 1e-7
    )
    clicks = Statistics(np.array([1e7]), np.array([0.3]), np.array([2.1e6]))
    orderings = stats.binom(1e7, 0.5).logpmf(3e6) + 1e7 * np.log(2)
    expected = stats.betabinom(10**7, a, b).logpmf(3e6) - orderings
    assert families.BetaBernoulli(a, b).log_evidence(clicks).item() == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize("start", [1e-100, 1e-3, 0.5, 7.0, 1e8, 1e17, 1e200])
def test_log_rising_keeps_its_digits(start):
    for steps in (0, 1, 5, 1000):
        assert log_rising(start, steps) == pytest.approx(
            np.log(start + np.arange(steps)).sum(), rel=1e-12, abs=1e-12
        )


def test_exponential_and_categorical_evidence_on_paper():
    expected = stats.lomax(5, scale=4).logpdf(1.5) + stats.lomax(6, scale=5.5).logpdf(0.5)
    assert evidence(families.GammaExponential(5, 4), [1.5, 0.5]) == pytest.approx(expected)
    values = np.array([1.0, 2.0])
    prior = families.DirichletCategorical(np.array([[1.0], [3.0]]), values[:, None])
    assert evidence(prior, [2, 2, 1], values) == pytest.approx(np.log(3 / 4 * 4 / 5 * 1 / 6))


@pytest.mark.parametrize("name", FAMILIES)
def test_both_kinds_of_draw_have_the_stated_moments(name):
    prior = recognise(bind(FAMILIES[name][0], 1)).prior
    random = NumpyVariates(np.random.default_rng(0), (400_000,))
    mean, sd = prior.moments()
    for draws in (prior.draw_mean(random), prior.mean_reward(prior.draw(random))):
        assert abs(draws.mean() - mean) < 4 * sd / len(draws) ** 0.5
        assert abs(draws.var() - sd**2) < 4 * ((draws - mean) ** 2).std() / len(draws) ** 0.5


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (families.Normal(1, 2, 3), stats.norm(1, 2)),
        (families.NormalGamma(1, 2, 10, 5), stats.t(20, 1, 0.5)),
        (families.BetaBernoulli(10, 200), stats.beta(10, 200)),
        (families.GammaPoisson(10, 2), stats.gamma(10, scale=0.5)),
        (families.GammaExponential(10, 2), stats.invgamma(10, scale=2)),
    ],
)
def test_quantiles_are_exact_and_bounds_are_near_them(family, exact):
    np.testing.assert_allclose(family.quantile(0.05), exact.ppf(0.05))
    z = np.array([-2.0, 0.0, 1.0, 3.0])
    np.testing.assert_allclose(stats.norm.ppf(exact.cdf(family.bound(z))), z, atol=0.15)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.floats(-100, 100)), max_size=30),
    st.integers(0, 30),
    st.sampled_from([0, 1e9]),
)
def test_statistics_merge_in_any_grouping(rows, split, offset):
    arm, reward = np.array([row[0] for row in rows], int), np.array([row[1] for row in rows]) + offset
    singly = pb.Bandit(None, 3, policy=pb.policies.Uniform())
    singly.update_many({"arm": arm[:split], "reward": reward[:split]})
    for row in range(split, len(rows)):
        singly.update(arm[row], reward[row])
    halves = Statistics.of_rows(3, arm[:split], reward[:split]).merged(
        Statistics.of_rows(3, arm[split:], reward[split:])
    )
    for found in (singly._state.engine.observations.statistics, halves):
        for index in set(arm):
            own = reward[arm == index] - offset
            assert found.count[index] == len(own)
            assert found.mean[index] - offset == pytest.approx(own.mean(), abs=1e-5)
            assert found.m2[index] == pytest.approx(own.var() * len(own), rel=1e-6, abs=1e-5)
