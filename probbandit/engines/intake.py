"""How rewards are taken and kept for an engine that scores them by the model's own likelihood."""

from dataclasses import replace

import numpy as np
from numpyro.distributions import constraints

from probbandit.arrays import NumpyArray
from probbandit.engines import pseudo_observations
from probbandit.engines.observations import Detail, KeptRows, Observations
from probbandit.families import Categories, Rewards, Statistics
from probbandit.families.support import REAL
from probbandit.logs import Rows
from probbandit.structure import BoundModel
from probbandit.structure.bound_model import changed_model


class Intake:
    """Rows are kept, unless each arm's statistics say all that the likelihood needs."""

    def __init__(self, bound: BoundModel) -> None:
        self._bound, distribution = bound, bound.reference.reward
        self.type = int if distribution.support.is_discrete else float
        self._probes = None if bound.observes_reward_itself else bound.observed_at_probes()
        pseudo_observe, support = pseudo_observations.BY_LIKELIHOOD.get(type(distribution), (None, REAL))
        pseudo_observe = pseudo_observe if bound.values is None else pseudo_observations.categories
        self.rewards = Rewards.checked(REAL if self._probes else support, bound.values)
        self.is_support_known = not self._probes and (
            pseudo_observe is not None or distribution.support is constraints.real
        )
        """Whether `rewards` allows only those that are in the likelihood's support."""
        self.pseudo_observe = None if bound.is_contextual else pseudo_observe
        self.needs_rows = self.pseudo_observe is None or self._probes is not None

    def observed(self, rows: Rows) -> tuple[NumpyArray, NumpyArray]:
        """Each reward as the likelihood sees it, and whether it is a number of the right kind."""
        reward = self.rewards.for_model(rows.reward)
        allowed = (reward % 1 == 0) | (self.type is float)
        if self._probes is not None:
            if self._bound.observed_at_probes() != self._probes:
                raise changed_model()
            given = np.where(allowed, reward, 0).astype(self.type)
            reward = np.asarray(self._bound.trace(self._bound.point, rows.arm, given).observed, float)
            allowed &= np.isfinite(reward)
        return reward, allowed

    def detail_of(self, observed: Rows, n_cells: int) -> Detail | None:
        if self.pseudo_observe is None:
            return KeptRows(observed)
        if not self.needs_rows:
            return None
        values = self._bound.values
        categories = None if values is None else Categories(np.arange(len(values)))
        return Statistics.of_rows(n_cells, observed.arm, observed.reward, categories, observed.count)

    def rows(self, held: Observations) -> Rows:
        """Distinct ones with counts, whose likelihood is that of the rewards that are held."""
        if isinstance(held.detail, KeptRows):
            return held.detail.rows
        if self.pseudo_observe is None:
            return Rows(np.zeros(0, int), np.zeros(0), np.zeros(0))
        _, reward, count = self.pseudo_observe(
            held.detail if isinstance(held.detail, Statistics) else held.statistics
        )
        rows = Rows(np.arange(len(reward)).repeat(reward.shape[1]), np.ravel(reward).astype(float))
        return replace(rows, count=np.ravel(count)).take(np.ravel(count) > 0)
