"""Single precision is about three times faster, and is used only where it cannot change a result."""

import jax
import numpy as np

from probbandit.bandit import Snapshot
from probbandit.engines import ExactEngine
from probbandit.families import Mixture
from probbandit.simulation.truths import Truth
from probbandit.structure import AffineWorth

_MOST_REWARDS = 1e6
_SAFE_RANGE = 1e12


def needs_double(bandit: Snapshot, truth: Truth, horizon: int) -> bool:
    n_rewards = bandit.statistics.count.sum() + horizon
    if n_rewards > _MOST_REWARDS or bandit.discount is not None or truth.worth.shape[1] == 1:
        return True
    locations = [truth.worth, bandit.statistics.mean, *jax.tree.leaves(bandit.rewards.binarize)]
    locations += [leaf for leaf in jax.tree.leaves(truth.environment) if leaf.dtype.kind == "f"]
    if isinstance(bandit.engine, ExactEngine):
        worth = bandit.engine.worth
        # A mixture's weights are small differences between large log evidences.
        if not isinstance(worth, AffineWorth) or isinstance(bandit.engine.prior, Mixture):
            return True
        centre = bandit.engine.prior.bound(0.0)
        locations += [centre, worth.intercept / np.where(worth.slope == 0, 1, worth.slope)]
    sizes = np.concatenate([np.abs(leaf, dtype=float).ravel() for leaf in jax.tree.leaves(bandit)])
    largest = max(np.max(np.abs(location)) for location in locations)
    sizes = np.append(sizes[sizes > 0], largest)
    if sizes.max() > _SAFE_RANGE or sizes.min() < 1 / _SAFE_RANGE:
        return True
    # A running mean drifts by a rounding error a reward, which must stay far below the gaps that matter.
    runner_up, best = np.partition(-truth.worth if bandit.minimize else truth.worth, -2)[:, -2:].T
    drift = np.finfo(np.float32).eps * largest * n_rewards**0.5
    return bool(drift > 0.02 * np.median(best - runner_up))
