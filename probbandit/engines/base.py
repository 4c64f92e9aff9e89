"""What policies and summaries may ask of a posterior."""

from typing import Protocol

from probbandit.arrays import Array
from probbandit.variates import Variates


class Posterior(Protocol):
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
