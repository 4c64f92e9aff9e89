"""Lifts over a control among very many arms."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import probbandit as pb

LEVELS = (np.arange(4000) + 0.5) / 4000


def summary_and_peak(model, n_arms, log, **options):
    bandit = pb.Bandit(model, n_arms, seed=0, **options)
    bandit.update_many(log)
    tracemalloc.start()
    summary, peak = bandit.summary(control=0), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return summary, peak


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
