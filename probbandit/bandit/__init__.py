"""The one stateful object."""

from probbandit.bandit.bandit import Bandit
from probbandit.bandit.snapshot import Snapshot

__all__ = ["Bandit", "Snapshot"]
