"""A bandit at one moment, as data."""

from probbandit.arrays import record
from probbandit.engines import Engine
from probbandit.families import Rewards, Statistics
from probbandit.policies import Policy


@record
class Snapshot:
    """Everything that decides a bandit's behaviour, in a form that the simulator can compile."""

    policy: Policy
    engine: Engine | None
    statistics: Statistics
    rewards: Rewards
