"""What Poisson and exponential rewards share: a gamma prior on their rate."""

from abc import abstractmethod
from typing import Self

from probbandit.arrays import Array, namespace, record
from probbandit.families.base import Estimable, Parameters, Readable, Standardise
from probbandit.families.shapes import log_gamma_evidence, log_off_both_ends
from probbandit.families.statistics import Statistics
from probbandit.variates import Variates


@record
class GammaRate(Estimable):
    """An arm's rate of events is Gamma(shape, rate)."""

    shape: Array
    rate: Array

    @staticmethod
    @abstractmethod
    def events_and_exposure(statistics: Statistics) -> tuple[Array, Array]: ...

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        (shape,) = probe.shapes("gamma")
        prior = cls(shape, 1 / probe.at(gamma=1.0)["rate"])
        return prior, lambda parameters: {"gamma": parameters["rate"] * prior.rate}

    def updated(self, statistics: Statistics) -> Self:
        events, exposure = self.events_and_exposure(statistics)
        return type(self)(self.shape + events, self.rate + exposure)

    def log_evidence(self, statistics: Statistics) -> Array:
        return log_gamma_evidence(self.shape, self.rate, *self.events_and_exposure(statistics))

    def draw(self, random: Variates) -> Parameters:
        return {"rate": random.gamma(self.shape) / self.rate}

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.shape, self.rate)
        return [xp.log(self.shape / self.rate)], [xp.log(self.shape)]

    def log_penalty(self) -> Array:
        return log_off_both_ends(self.shape)
