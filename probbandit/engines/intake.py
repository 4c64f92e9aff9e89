"""How rewards are taken and kept for an engine that scores them by the model's own likelihood."""

import numpy as np
from numpyro.distributions import constraints

from probbandit.arrays import NumpyArray
from probbandit.engines import pseudo_observations
from probbandit.engines.observations import Detail, KeptRows, Observations
from probbandit.engines.waits import recast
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
        encoding, self._sufficient_for = bound.encoding, None
        # Distinct rewards would otherwise make the rows grow for ever, however few levels there are.
        if (
            bound.is_contextual
            and type(distribution) in pseudo_observations.BY_LIKELIHOOD
            and not (self._probes or encoding.features)
            and all(each.counter or each.window for each in encoding.columns)
            and (encoding.window or self.type is float)
        ):
            self._sufficient_for = type(distribution).__name__ + f" in {encoding.window}" * bool(
                encoding.window
            )
        self.recasts_rows = bool(self._sufficient_for and encoding.window)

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
        if self._sufficient_for and len(observed.arm):
            likelihood = type(self._bound.reference.reward)
            observed = pseudo_observations.condensed(observed, likelihood, self._bound.encoding)
        if self.pseudo_observe is None:
            return KeptRows(observed, sufficient_for=self._sufficient_for)
        if not self.needs_rows:
            return None
        values = self._bound.values
        categories = None if values is None else Categories(np.arange(len(values)))
        return Statistics.of_rows(n_cells, observed.arm, observed.reward, categories, observed.count)

    def rows_to_fit(self, held: Observations) -> Rows:
        """As `rows`, but with a window they allow for when in its bins the conversions have come."""
        rows, bound = self.rows(held), self._bound
        if self.recasts_rows and len(rows.arm):
            rows = recast(rows, bound.encoding, len(held.seen) // bound.n_arms)
        if self.recasts_rows and len(rows.arm):
            likelihood = type(bound.reference.reward)
            rows = pseudo_observations.condensed(rows, likelihood, bound.encoding, is_for_fit=True)
        return rows

    def rows(self, held: Observations) -> Rows:
        """Distinct ones with counts, whose likelihood is that of the rewards that are held."""
        if isinstance(held.detail, KeptRows):
            return held.detail.rows
        if self.pseudo_observe is None:
            return Rows(np.zeros(0, int), np.zeros(0), np.zeros(0))
        statistics = held.detail if isinstance(held.detail, Statistics) else held.statistics
        arms = Rows(np.arange(len(held.seen)), np.asarray(statistics.mean))
        return pseudo_observations.in_place_of(arms, statistics, self.pseudo_observe)
