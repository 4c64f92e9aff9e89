"""A bandit at one moment, as data."""

from dataclasses import field

from probbandit.arrays import Array, differs_by_arm, record
from probbandit.engines import Engine
from probbandit.families import Rewards, Statistics
from probbandit.logs import Features
from probbandit.policies import Policy


@record
class Snapshot:
    """Everything that decides a bandit's behaviour, in a form that the simulator can compile."""

    policy: Policy
    engine: Engine | None
    statistics: Statistics
    rewards: Rewards
    n_rewards: Array
    available: Array | None
    """A mask of the arms that are not retired, if any are."""
    discount: Array | None
    """The share of the past that each reward leaves, if the bandit forgets."""
    minimize: bool = field(metadata={"static": True})
    features: Features | None = field(metadata={"static": True})

    def tells_arms_apart(self) -> bool:
        """Whether the model or the policy has values that differ by arm."""
        return (self.engine is not None and self.engine.tells_arms_apart()) or differs_by_arm(self.policy)
