"""Lifts over a control: relative ones, and among very many arms."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import probbandit as pb

LEVELS = (np.arange(4000) + 0.5) / 4000
RELATIVE = ["relative_lift_lower", "relative_lift_upper"]


def summary_and_peak(model, n_arms, log, **options):
    bandit = pb.Bandit(model, n_arms, seed=0, **options)
    bandit.update_many(log)
    tracemalloc.start()
    summary, peak = bandit.summary(control=0), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return summary, peak


@pytest.mark.parametrize("events", [0, 40])
@pytest.mark.parametrize("minimize", [False, True])
def test_a_ratio_of_gamma_rates_is_beta_prime(events, minimize):
    bandit = pb.Bandit(pb.models.gamma_poisson(0.5, 1), 2, minimize=minimize)
    bandit.update_many({"arm": [0, 1], "trials": [99, 199], "successes": [events, 60]})
    found = bandit.summary(control=0, interval=0.8)[RELATIVE]
    ratio = stats.betaprime(60.5, 0.5 + events, scale=100 / 200)
    assert ratio.cdf(found.loc[1] + 1) == pytest.approx([0.1, 0.9], abs=0.001)
    assert found.loc[0].tolist() == [0, 0]


@pytest.mark.parametrize("of_control", [-5.0, 0.1])
def test_a_relative_lift_has_the_sign_of_the_lift_whatever_the_controls_is(of_control):
    bandit = pb.Bandit(pb.models.gaussian(0, 1e6, 1), 2)
    bandit.update_many({"arm": [0, 1], "reward": [of_control, -2.0]})
    control = stats.norm.ppf(LEVELS, of_control)
    ends = bandit.summary(control=0).loc[1, RELATIVE]
    covered = [stats.norm.cdf(control + end * abs(control), -2.0).mean() for end in ends]
    assert covered == pytest.approx([0.05, 0.95], abs=0.001)


def test_relative_lifts_from_draws_agree_with_those_from_quantiles():
    log = {"arm": [0, 1], "trials": [300, 200], "successes": [4, 9]}
    bandit = pb.Bandit(pb.models.dirichlet_categorical([0, 1], 1), 2)
    bandit.update_many(log)
    control = stats.beta.ppf(LEVELS, 5, 297)
    ends = bandit.summary(control=0).loc[1, RELATIVE]
    covered = [stats.beta.cdf(control * (1 + end), 10, 192).mean() for end in ends]
    assert covered == pytest.approx([0.05, 0.95], abs=0.002)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.slow
def test_quadrature_is_accurate_and_small(minimize):
    trials, successes = np.array([2000, 40, 10**5, 2100]), np.array([2, 0, 130, 5])
    log = {"arm": range(4), "trials": trials, "successes": successes}
    summary, peak = summary_and_peak(pb.models.beta_bernoulli(0.5, 50), 20_000, log, minimize=minimize)
    quantiles = stats.beta.ppf(LEVELS[:, None], 0.5 + successes, 50 + trials - successes)
    for arm in (1, 2, 3):
        lift, found = np.subtract.outer(quantiles[:, arm], quantiles[:, 0]), summary.loc[arm]
        assert found["prob_beats_control"] == pytest.approx(
            np.mean(lift < 0 if minimize else lift > 0), abs=0.001
        )
        covered = [np.mean(lift < found[end]) for end in ("lift_lower", "lift_upper")]
        assert covered == pytest.approx([0.05, 0.95], abs=0.002)
        covered = [np.mean(lift / quantiles[:, 0] < found[end]) for end in RELATIVE]
        assert covered == pytest.approx([0.05, 0.95], abs=0.002)
    assert peak < 100e6


@pytest.mark.parametrize(
    "model",
    [pb.models.dirichlet_categorical([0, 1], 1), pb.models.hierarchical_bernoulli()],
    ids=["exact", "collapsed"],
)
@pytest.mark.slow
def test_draws_stay_accurate(model):
    log = {"arm": range(6000), "trials": np.full(6000, 10**4), "successes": np.tile([5000, 5000, 1000], 2000)}
    summary, peak = summary_and_peak(model, 6000, log)
    alike = summary["prob_beats_control"][1::3]
    assert alike.mean() == pytest.approx(0.5, abs=0.01)
    assert alike.std() < 0.01
    assert peak < 500e6
