"""The one stateful object."""

from probbandit.bandit.bandit import Bandit
from probbandit.bandit.conflict import PriorConflictWarning
from probbandit.bandit.serving import Decision
from probbandit.bandit.snapshot import Snapshot

__all__ = ["Bandit", "Decision", "PriorConflictWarning", "Snapshot"]
