"""Summing discrete latents out for NUTS, and drawing them afterwards.

Each is a coordinate that holds its value. NUTS sees a standard normal there, which affects nothing else.
"""

import itertools
import math
from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, double_on_cpu, record
from probbandit.checks import ModelError
from probbandit.engines.mcmc.nuts import Density
from probbandit.structure import BoundModel, Coordinates
from probbandit.structure.distributions import row_log_prob
from probbandit.structure.formulas import Formulas, symbols

MAX_STATES = 4096
"""At which the density is evaluated for each step."""


@record
class Enumerated:
    """Where arms are independent given the shared latents, each one's states are tried on their own."""

    density: Density
    places: Array
    """Of the discrete coordinates."""
    states: Array
    """Their values, as shared states by (rest, and then each arm's other states) by coordinates."""
    n_arms: int = field(metadata={"static": True})

    @classmethod
    def of(cls, density: Density, bound: BoundModel, coordinates: Coordinates) -> Self:
        places = np.array(list(coordinates.discrete))
        values, arm = list(coordinates.discrete.values()), coordinates.arms[places].astype(int)
        owns = [np.flatnonzero(arm == each) for each in range(bound.n_arms)]
        if (arm < 0).all() or len(set(map(len, owns))) > 1 or not _adds_up_by_arm(bound, coordinates):
            arm, owns = np.full(len(places), -1), []
        shared = np.flatnonzero(arm < 0)
        sizes = [math.prod(len(values[at]) for at in group) for group in (shared, *owns[:1])]
        if sizes[0] * (1 + len(owns) * (sizes[-1] - 1)) > MAX_STATES:
            names = ", ".join(dict.fromkeys(repr(coordinates.sites[place]) for place in places))
            raise ModelError(
                f"Summing out {names} would take more than {MAX_STATES:,} states for each step, which is "
                "the limit. Use numpyro.distributions.Mixture in their place."
            )
        rest = np.array([own[0] for own in values], float)

        def changed(base: NumpyArray, group: NumpyArray) -> NumpyArray:
            options = np.array(list(itertools.product(*(values[at] for at in group))), float)
            states = np.tile(base, (len(options), 1))
            states[:, group] = options
            return states

        states = [
            np.vstack([base, *(changed(base, own)[1:] for own in owns)]) for base in changed(rest, shared)
        ]
        return cls(density, places, np.array(states), len(owns))

    def __call__(self, position: Array, data: Any) -> Array:
        return (
            jax.nn.logsumexp(self._log_weights(position, data)[0])
            - position[self.places] @ position[self.places] / 2
        )

    def _log_weights(self, position: Array, data: Any) -> tuple[Array, Array]:
        """Of the shared states; and given each, of the states of each arm."""
        found = jax.vmap(
            jax.vmap(lambda state: self.density(jnp.asarray(position).at[self.places].set(state), data))
        )(self.states)
        found = jnp.maximum(found, -1e300)
        gains = (found[:, 1:] - found[:, :1]).reshape(
            len(found), self.n_arms, found[0, 1:].size // max(self.n_arms, 1)
        )
        gains = jnp.pad(gains, [(0, 0), (0, 0), (1, 0)])
        return found[:, 0] + jax.nn.logsumexp(gains, axis=-1).sum(axis=-1), gains

    def completed(self, draws: NumpyArray, data: Any, generator: np.random.Generator) -> NumpyArray:
        """Runs by draws by coordinates, with the discrete ones drawn given the rest."""
        draws, states = draws.copy(), np.asarray(self.states)
        for run, own in enumerate(draws):
            with double_on_cpu():
                of_shared, gains = map(
                    np.asarray, _log_weights(self, own, jax.tree.map(lambda leaf, run=run: leaf[run], data))
                )
            shared = (of_shared + generator.gumbel(size=of_shared.shape)).argmax(axis=1)
            gains = gains[np.arange(len(own)), shared]
            picked = (gains + generator.gumbel(size=gains.shape)).argmax(axis=-1)
            own[:, self.places] = rest = states[shared, 0]
            for arm, state in enumerate(picked.T):
                own[:, self.places] += (
                    states[shared, (arm * (gains.shape[-1] - 1) + state) * (state > 0)] - rest
                )
        return draws


@jax.jit
def _log_weights(enumerated: Enumerated, positions: Array, data: Any) -> tuple[Array, Array]:
    return jax.lax.map(lambda position: enumerated._log_weights(position, data), positions)


def _adds_up_by_arm(bound: BoundModel, coordinates: Coordinates) -> bool:
    """Whether no term of the log density reads two arms' discrete latents. Any two differ in some bit."""

    def log_density(position: Array, reward: Array, context: Array | None) -> Array:
        trace, log_prior = coordinates.trace(position, context)
        return (
            log_prior
            + (row_log_prob(trace.reward, trace.reward_scale, reward) + trace.other_log_prob()).sum()
        )

    examples = np.zeros(len(coordinates.sites)), bound.rows(bound.n_arms)[1], bound.context
    formulas, (position, *others) = Formulas(log_density, *examples), symbols(examples)
    fresh, arm = symbols(position, seed=1), coordinates.arms.astype(int)
    is_own = np.isin(range(len(arm)), list(coordinates.discrete)) & (arm >= 0)
    for bit in range((bound.n_arms - 1).bit_length()):
        side = (arm >> bit) % 2 == 0
        corners = [np.where(is_own & changed, fresh, position) for changed in (False, True, side, ~side)]
        neither, both, one, other = (int(formulas(corner, *others)) for corner in corners)
        if (neither + both - one - other) % 2**64:
            return False
    return True
