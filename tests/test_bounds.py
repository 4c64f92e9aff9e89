import math

import numpy as np
import pytest

import probbandit as pb
from probbandit.papers.problems import gaussian


@pytest.mark.parametrize(
    ("gamma", "expected"), [(1, 1163.89), (4, 999.46), (16, 812.47), (64, 599.34), (256, 382.51)]
)
def test_theorem_2s_leading_term(gamma, expected):
    assert round(pb.bounds.bayes_regret(gaussian(10, gamma), 10, 2000, leading_term=True), 2) == expected


def test_both_theorems_on_paper():
    # One arm, 3 rounds and log(1 / delta) = 1.
    delta = 1 / math.e
    known = pb.bounds.bayes_regret(pb.models.gaussian(5, 2, 2), 1, 3, delta=delta)
    assert known == pytest.approx(math.sqrt(8 / math.pi) * 3 * delta + math.sqrt(6 * 4 * (math.log(4) + 1)))
    constant = math.sqrt(3 * (2 + 0.5 + 5 * math.log(4)))
    unknown = pb.bounds.bayes_regret(pb.models.normal_gamma(5, 1, 2, 3), 1, 3, delta=delta)
    assert unknown == pytest.approx(constant * (math.sqrt(3) + delta * math.sqrt(3 / (2 * math.pi))))


@pytest.mark.parametrize("model", [pb.models.gaussian(0, 1, [0.5, 1, 3]), gaussian(3)])
def test_measured_regret_is_under_the_bound(model):
    regret = (
        pb.simulate(model, {"it": pb.Bandit(model, 3)}, horizon=500, runs=500, seed=0).regret["it"].mean()
    )
    assert 0 < regret < pb.bounds.bayes_regret(model, 3, 500)


def test_frequentist_terms_and_rates():
    assert round(pb.bounds.gap_free(10, 2000), 2) == 551.39
    np.testing.assert_allclose(
        pb.bounds.gap_dependent([[1, 0.5, 0], [2, 2, 1]], 100), 2 * math.log(100) * np.array([3, 1])
    )
    assert pb.bounds.lower_rate([1, 3], 25) == pb.bounds.upper_rate([1, 3], 25) == 10
    assert pb.bounds.upper_rate([1, 3], 25, known=False) == pytest.approx(10 * math.log(25) ** 0.5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pb.models.normal_gamma(0, 1, 1, 1), "alpha above 1"),
        (pb.models.beta_bernoulli(), "this one is Beta-Bernoulli"),
        (pb.models.normal_gamma(), "no value for"),
    ],
)
def test_a_model_outside_the_theorems_is_refused(model, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.bounds.bayes_regret(model, 2, 100)
