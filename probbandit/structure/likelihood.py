"""The reward distribution as arrays by arm, so that rows can be scored without the model."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.structure.declaration import Declaration
from probbandit.structure.rows import row_axis
from probbandit.structure.sites import Run
from probbandit.structure.standard import leaves_of


@dataclass(frozen=True)
class Likelihood:
    structure: Any
    """The pytree structure of one row's distribution and scale."""
    shapes: tuple[tuple[int, ...], ...]
    """The shapes of its leaves, in the order of `leaves_of`."""

    @classmethod
    def of(cls, declaration: Declaration) -> "Likelihood":
        run = declaration.run(declaration.point, np.zeros(1, int))
        row = run.reward, run.reward_scale
        return cls(jax.tree.structure(row), tuple(map(np.shape, leaves_of(row))))

    def by_arm(self, run: Run) -> list[Array]:
        """A run's leaves, each with the arms on a new last axis, which has size 1 if they share the leaf."""
        arranged = []
        for leaf, shape in zip(leaves_of((run.reward, run.reward_scale)), self.shapes, strict=True):
            axis = row_axis(leaf, np.empty(shape))
            arms_last = jnp.asarray(leaf) if axis is None else jnp.moveaxis(leaf, axis, -1)
            arranged.append(arms_last.reshape(*shape, arms_last.size // max(math.prod(shape), 1)))
        return arranged

    def _row(self, leaves: list[Array]) -> Any:
        places = leaves_of(jax.tree.unflatten(self.structure, range(len(leaves))))
        return jax.tree.unflatten(self.structure, [leaves[at] for at in np.argsort(places)])

    def distribution(self, leaves: list[Array]) -> Any:
        """The distribution of one row, from one arm's leaves."""
        return self._row(leaves)[0]

    def log_prob(self, leaves: list[Array], reward: Array) -> Array:
        """For one arm's leaves and a vector of its rewards."""
        distribution, scale = self._row(leaves)
        # NumPyro's own check of the support does not survive unflattening.
        log_prob = jnp.where(distribution.support(reward), distribution.log_prob(reward), -jnp.inf)
        return log_prob * (1.0 if scale is None else scale)

    @jax.jit(static_argnums=0)
    def log_probs(self, leaves: list[Array], reward: Array) -> Array:
        """Rows by draws, from leaves that end in those two axes."""
        over_draws = jax.vmap(self.log_prob, in_axes=(-1, None))
        return jax.vmap(over_draws, in_axes=(-2, 0))(leaves, reward[:, None])[..., 0]
