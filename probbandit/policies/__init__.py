"""Policies: from a posterior and the rewards' statistics to a score for each arm.

Each works both in a live `Bandit` and in `simulate`.
"""

from probbandit.policies.base import Policy, State
from probbandit.policies.thompson import Thompson
from probbandit.policies.ts20 import TS20

__all__ = ["TS20", "Policy", "State", "Thompson"]
