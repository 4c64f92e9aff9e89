"""What the models of a live test share: a baseline that moves from period to period, and arms that swing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace
from probbandit.logs import Window

_DOUBT = 1.5
"""How far the log of a learnt scale may be from its typical value's. Less understates large swings."""
_CAUTION = 2.5
"""A vague baseline costs nothing, since all arms share it, and a tight one would push the periods aside."""


@dataclass(frozen=True)
class Times:
    """Of the rows. Each is None if the log has no such column."""

    n_periods: int | None
    period: Array | None
    waits: tuple[Array, tuple[float, ...]] | None
    """The times elapsed, and the edges of the window's bins."""

    @property
    def are_absent(self) -> bool:
        return self.period is None and self.waits is None


def with_times(
    declare: Callable[[int, Array, Array | None, Times], None], window: object
) -> Callable[..., None]:
    """A model whose arguments name the columns that it takes."""
    edges = () if window is None else Window.of(window).edges

    def at_once(
        n_arms: int,
        arm: Array,
        reward: Array | None = None,
        n_periods: int | None = None,
        period: Array | None = None,
    ) -> None:
        declare(n_arms, arm, reward, Times(n_periods, period, None))

    def late(
        n_arms: int,
        arm: Array,
        reward: Array | None = None,
        n_periods: int | None = None,
        period: Array | None = None,
        *,
        elapsed: Array,
    ) -> None:
        declare(n_arms, arm, reward, Times(n_periods, period, (elapsed, edges)))

    return at_once if window is None else late


def _learnt_scales(of_period: Numbers, of_swing: Numbers, most: Numbers) -> list[Array]:
    """Independent and lognormal around these. One busy arm shows only their total, so that is a site."""
    xp = namespace(of_period, of_swing)
    ratio = numpyro.sample("swing_ratio", dist.LogNormal(xp.log(of_swing / of_period), _DOUBT * 2**0.5))
    centre = namespace(ratio, of_period, of_swing).log(of_period * of_swing * (ratio + 1 / ratio)) / 2
    total = numpyro.sample("total_scale", dist.LogNormal(centre, _DOUBT / 2**0.5))
    # With no ceiling, a level that the prior did not expect would be taken for a run of freak periods.
    total = (total**-2 + 1 / (most**2 + 9 * (of_period**2 + of_swing**2))) ** -0.5
    period = numpyro.deterministic("period_scale", total / (1 + ratio**2) ** 0.5)
    return [period, numpyro.deterministic("swing_scale", period * ratio)]


def levels(name: str, n_arms: int, centre: Numbers, error: Numbers, spread: Numbers) -> Array:
    """Each arm's value in a typical period, around a baseline that is `centre` give or take `error`."""
    baseline = numpyro.sample(f"baseline_{name}", dist.Normal(centre, _CAUTION * error))
    with numpyro.plate("arms", n_arms):
        level: Array = numpyro.sample(name, dist.Normal(baseline, spread))
    return level


class Drift:
    """How far the periods move the baseline, and each arm on its own. Without periods, nothing moves."""

    def __init__(
        self, n_arms: int, arm: Array, times: Times, typical: Callable[[], list[Numbers]], most: Numbers
    ) -> None:
        """`typical` gives the two scales, which together stay under about `most`."""
        self._shape, self._arm, self._period = (times.n_periods, n_arms), arm, times.period
        if times.period is not None:
            of_period, of_swing = typical()
            self._scales = _learnt_scales(of_period, of_swing, most)

    def of(self, name: str) -> Array:
        """What it adds to that value in each row."""
        if self._period is None:
            return np.zeros(())
        shift, swing = (
            numpyro.sample(f"{name}_{kind}", dist.Normal(0, scale).expand(self._shape[:ndim]).to_event(ndim))
            for kind, scale, ndim in zip(("shift", "swing"), self._scales, (1, 2), strict=True)
        )
        return shift[self._period] + swing[self._period, self._arm]
