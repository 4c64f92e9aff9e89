"""A finite mixture of conjugate priors on each arm, which stays one after any rewards."""

import functools
from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, namespace, record
from probbandit.families.base import Conjugacy, Parameters
from probbandit.families.statistics import ZEROS, Statistics
from probbandit.families.support import Support
from probbandit.variates import Variates


@record
class Mixture(Conjugacy):
    parts: list[Conjugacy]
    log_shares: list[Array]

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"a mixture of {len(self.parts)} {self.parts[0].name} priors"

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.parts[0].support

    @property
    def log_base_measure(self) -> Callable[[Array], Array] | None:
        return self.parts[0].log_base_measure

    def with_noise(self, reward_sd: Array) -> Self:
        return type(self)([part.with_noise(reward_sd) for part in self.parts], self.log_shares)

    def hyperparameters(self) -> dict[str, Array]:
        return {
            f"{name}[{index}]": value
            for index, (part, share) in enumerate(zip(self.parts, self._shares(), strict=True))
            for name, value in {"share": share, **part.hyperparameters()}.items()
        }

    def _shares(self) -> list[Array]:
        return [namespace(log_share).exp(log_share) for log_share in self.log_shares]

    def _joint(self, statistics: Statistics) -> tuple[list[Array], Array]:
        pairs = zip(self.log_shares, self.parts, strict=True)
        joint = [log_share + part.log_evidence(statistics) for log_share, part in pairs]
        return joint, functools.reduce(namespace(*joint).logaddexp, joint)

    def updated(self, statistics: Statistics) -> Self:
        joint, total = self._joint(statistics)
        return type(self)([part.updated(statistics) for part in self.parts], [each - total for each in joint])

    def log_evidence(self, statistics: Statistics) -> Array:
        return self._joint(statistics)[1]

    def _choose[T](self, draws: list[T], random: Variates) -> T:
        uniform, passed, chosen = random.uniform(), ZEROS, draws[0]
        for share, draw in zip(self._shares(), draws[1:], strict=False):
            passed = passed + share
            chosen = jax.tree.map(functools.partial(namespace(uniform).where, uniform > passed), draw, chosen)
        return chosen

    def draw(self, random: Variates) -> Parameters:
        return self._choose([part.draw(random) for part in self.parts], random)

    def mean_reward(self, parameters: Parameters) -> Array:
        return self.parts[0].mean_reward(parameters)

    def draw_mean(self, random: Variates) -> Array:
        return self._choose([part.draw_mean(random) for part in self.parts], random)

    def _average(self, values: list[Array]) -> Array:
        pairs = zip(self._shares(), values, strict=True)
        return sum((share * namespace(share).where(share > 0, value, 0) for share, value in pairs), ZEROS)

    def _pooled(self, centres: list[Array], spreads: list[Array]) -> tuple[Array, Array]:
        centre = self._average(centres)
        pairs = zip(centres, spreads, strict=True)
        return centre, self._average([spread**2 + (own - centre) ** 2 for own, spread in pairs]) ** 0.5

    def reward_variance(self, parameters: Parameters) -> Array:
        return self.parts[0].reward_variance(parameters)

    def moments(self) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore"):
            mean, sd = self._pooled(*map(list, zip(*(part.moments() for part in self.parts), strict=True)))
        return mean, namespace(mean).where(abs(mean) == np.inf, np.inf, sd)

    def cdf(self, mean: Array) -> Array | None:
        each = [below for part in self.parts if (below := part.cdf(mean)) is not None]
        return self._average(each) if each else None

    def bound(self, z: Numbers) -> Array:
        spreads = [(part.bound(1.0) - part.bound(-1.0)) / 2 for part in self.parts]
        centre, spread = self._pooled([part.bound(0.0) for part in self.parts], spreads)
        return centre + z * spread

    @property
    def weight(self) -> Array:
        return 1 / self._average([1 / part.weight for part in self.parts])
