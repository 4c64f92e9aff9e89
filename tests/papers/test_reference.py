"""Regret against an independent NumPy implementation of the papers' definitions."""

import pytest

import probbandit as pb
from probbandit.papers import problems
from tests.support import assert_same_mean


@pytest.mark.parametrize(
    ("problem", "regret", "se"),
    [("bernoulli", 18.873, 0.177), ("beta", 4.352, 0.037), ("gaussian", 41.236, 0.367)],
)
def test_varts(problem, regret, se):
    truth, prior = problems.truth_and_prior(problem, 10)
    found = pb.simulate(truth, {"VarTS": pb.Bandit(prior, 10)}, horizon=2000, runs=4000, seed=0).summary()
    assert_same_mean(*found.loc["VarTS", ["regret", "se"]], regret, se)
