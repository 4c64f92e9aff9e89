"""Policies: from a posterior and the rewards' statistics to a score for each arm.

Each works both in a live `Bandit` and in `simulate`.
"""

from probbandit.policies.base import Policy, State
from probbandit.policies.bayes_ucb import BayesUCB
from probbandit.policies.epsilon_greedy import EpsilonGreedy
from probbandit.policies.epsilon_thompson import EpsilonThompson
from probbandit.policies.horizon import Horizon
from probbandit.policies.moss import MOSS, VarianceMOSS
from probbandit.policies.thompson import Thompson
from probbandit.policies.top_two import TopTwo
from probbandit.policies.ts14 import TS14
from probbandit.policies.ts20 import TS20
from probbandit.policies.ucb import UCB1, UCBV, UCB1Tuned
from probbandit.policies.uniform import Uniform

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
