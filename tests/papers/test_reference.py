"""Regret against an independent NumPy implementation of the papers, as (mean, standard error)."""

import pytest

import probbandit as pb
from probbandit.papers import contenders, problems
from tests.support import assert_same_mean

TEN_ARMS = {
    "bernoulli": {
        "VarTS": (18.873, 0.177),
        "Horizon": (6.547, 0.189),
        "UCB1": (187.518, 0.737),
        "UCB1-Tuned": (44.305, 0.429),
        "UCB-V": (287.425, 0.967),
        "Bernoulli ε-TS": (28.306, 1.044),
        "Gaussian ε-TS": (61.728, 0.669),
        "TS14": (62.752, 0.345),
        "TS20": (66.508, 0.306),
    },
    "beta": {
        "VarTS": (4.352, 0.037),
        "Horizon": (1.863, 0.077),
        "Bernoulli ε-TS": (26.974, 0.913),
        "TS14": (28.613, 0.083),
    },
    "gaussian": {"VarTS": (41.236, 0.367), "Horizon": (24.451, 0.695), "TS20": (83.731, 0.745)},
}
HIGH_VARIANCE = {
    "VarianceMOSS, known": (1687.309, 11.27),
    "VarianceMOSS, unknown": (3435.443, 10.948),
    "MOSS": (2470.667, 92.153),
    "Global MOSS, under": (1017.962, 24.556),
    "Global MOSS, over": (3083.685, 12.354),
}


def assert_matches(truth, bandits, expected, horizon):
    wanted = {name: bandits[name] for name in expected}
    found = pb.simulate(truth, wanted, horizon=horizon, runs=1000, seed=0).summary()
    for name, reference in expected.items():
        assert_same_mean(*found.loc[name, ["regret", "se"]], *reference)


@pytest.mark.parametrize("problem", TEN_ARMS)
@pytest.mark.slow
def test_varts_and_its_baselines(problem):
    truth, prior = problems.truth_and_prior(problem, 10)
    bandits = contenders.varts_and_baselines(prior, 10)
    bandits["Horizon"] = pb.Bandit(prior, 10, policy=pb.policies.Horizon(2000))
    assert_matches(truth, bandits, TEN_ARMS[problem], 2000)


def test_an_informative_prior():
    model = problems.gaussian(20, gamma=16)
    assert_matches(model, {"VarTS": pb.Bandit(model, 20)}, {"VarTS": (13.275, 0.448)}, 2000)


@pytest.mark.slow
def test_the_moss_family():
    bandits = contenders.moss_and_baselines("high-variance", 10, 10_000)
    assert_matches(problems.heteroscedastic("high-variance"), bandits, HIGH_VARIANCE, 10_000)
