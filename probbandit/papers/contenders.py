"""The bandits that each paper compares."""

from probbandit import models, policies
from probbandit.bandit import Bandit
from probbandit.papers.problems import variances
from probbandit.structure import Model

_GLOBAL_VARIANCES = {"low-variance": (0.5, 10.0), "high-variance": (10.0, 100.0)}


def varts_and_baselines(prior: Model, n_arms: int) -> dict[str, Bandit]:
    """Section 6.1 of Saha and Kveton."""
    epsilon = policies.EpsilonThompson()
    return {
        "VarTS": Bandit(prior, n_arms),
        "UCB1": Bandit(None, n_arms, policy=policies.UCB1((0, 1))),
        "UCB1-Tuned": Bandit(None, n_arms, policy=policies.UCB1Tuned((0, 1))),
        "UCB-V": Bandit(None, n_arms, policy=policies.UCBV((0, 1))),
        "Bernoulli ε-TS": Bandit(models.beta_bernoulli(), n_arms, policy=epsilon, binarize=(0, 1)),
        "Gaussian ε-TS": Bandit(models.gaussian(0, 1, 1), n_arms, policy=epsilon),
        "TS14": Bandit(None, n_arms, policy=policies.TS14()),
        "TS20": Bandit(None, n_arms, policy=policies.TS20()),
    }


def moss_and_baselines(regime: str, n_arms: int, horizon: int) -> dict[str, Bandit]:
    """Section 4.1 of the variance-aware MOSS paper."""
    under, over = _GLOBAL_VARIANCES[regime]
    contenders = {
        "VarianceMOSS, known": policies.VarianceMOSS(horizon, variances(regime, n_arms)),
        "VarianceMOSS, unknown": policies.VarianceMOSS(horizon),
        "MOSS": policies.MOSS(horizon),
        "Global MOSS, under": policies.MOSS(horizon, under),
        "Global MOSS, over": policies.MOSS(horizon, over),
        "UCB1": policies.UCB1((0, 1)),
        "UCB-V": policies.UCBV((0, 1)),
    }
    return {name: Bandit(None, n_arms, policy=policy) for name, policy in contenders.items()}
