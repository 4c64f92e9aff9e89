"""What policies and summaries may ask of a posterior."""

from collections.abc import Callable
from typing import Protocol, Self

from probbandit.arrays import Array
from probbandit.variates import Variates

_DRAWS_FOR_A_BOUND = 64


class Posterior(Protocol):
    def in_columns(self) -> Self:
        """The same, ready for draws of shape arms by decisions."""

    def draw(self, random: Variates) -> Array:
        """Joint draws of every arm's worth, of shape `random.shape`."""

    def bound(self, z: Array, random: Variates) -> Array:
        """Roughly the quantile of worth `z` standard normal deviations out; at 0, its centre."""

    @property
    def weight(self) -> Array:
        """How many rewards the knowledge of each arm is worth, the prior included."""

    def moments(self) -> tuple[Array, Array] | None:
        """The exact mean and standard deviation of worth, where they are known."""

    def quantile(self, level: float) -> Array | None:
        """The exact quantile of worth, where it is known."""

    def own_draws(self) -> Array | None:
        """Draws by arms, if the posterior is known only through these."""


def sampled_bound(draw: Callable[[Variates], Array], z: Array, random: Variates) -> Array:
    """`Posterior.bound` from a few draws for each decision, on a further last axis."""
    draws = draw(random.resized((*random.shape, _DRAWS_FOR_A_BOUND)))
    return draws.mean(axis=-1) + z * draws.std(axis=-1)
