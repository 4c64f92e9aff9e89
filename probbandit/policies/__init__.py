"""Policies: from a posterior and the rewards' statistics to a score for each arm.

Each works both in a live `Bandit` and in `simulate`.
"""

from probbandit.policies.base import Policy, State
from probbandit.policies.baselines import EpsilonGreedy, Uniform
from probbandit.policies.horizon import Horizon
from probbandit.policies.moss import MOSS, VarianceMOSS
from probbandit.policies.randomized_index import RandomizedIndex
from probbandit.policies.thompson import TS14, TS20, EpsilonThompson, Thompson, TopTwo
from probbandit.policies.ucb import UCB1, UCBV, BayesUCB, UCB1Tuned

__all__ = [
    "MOSS",
    "TS14",
    "TS20",
    "UCB1",
    "UCBV",
    "BayesUCB",
    "EpsilonGreedy",
    "EpsilonThompson",
    "Horizon",
    "Policy",
    "RandomizedIndex",
    "State",
    "Thompson",
    "TopTwo",
    "UCB1Tuned",
    "Uniform",
    "VarianceMOSS",
]

BUILT_IN: dict[str, type[Policy]] = {
    name: globals()[name] for name in __all__ if name not in ("Policy", "State")
}
