"""A bandit at one moment, as data."""

from probbandit.arrays import Array, as_columns, record
from probbandit.engines import ExactEngine
from probbandit.families import Rewards, Statistics
from probbandit.policies import Policy, State


@record
class Snapshot:
    """Everything that decides a bandit's behaviour, in a form that the simulator can compile."""

    policy: Policy
    engine: ExactEngine | None
    statistics: Statistics
    rewards: Rewards

    def state(self, pending: Array, rounds: Array) -> State:
        """What the policy sees. The statistics and the engine must already be columns."""
        needed = self.engine is not None and self.policy.uses_posterior
        posterior = self.engine.posterior(self.statistics) if needed else None  # type: ignore[union-attr]
        return State(self.statistics, posterior, pending, rounds)  # type: ignore[arg-type]

    def in_columns(self) -> "Snapshot":
        return Snapshot(self.policy, as_columns(self.engine), self.statistics.as_columns(), self.rewards)
