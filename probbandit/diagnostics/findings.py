"""Whether a statistic of the log is one that the model could give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probbandit.arrays import Array
from probbandit.diagnostics.advice import Advice

_LEVEL = 0.005
"""For each check, so that all of them together raise a false alarm on under 6% of logs."""
_LEAST_THAT_MATTERS = 0.1

SUBJECTS = {
    "mean": "The average of the arms' means",
    "spread between arms": "The standard deviation of the arms' means",
    "spread": "The standard deviation of rewards within arms",
    "tail": "The largest distance of a reward from its arm's mean, in standard deviations,",
    "curvature": "The share of the variance about each arm's line that the square of a feature explains",
    "zeros": "The share of rewards that are 0",
    "conflict": "The distance of {arm} from where the prior puts it, in standard deviations,",
    "arm mean": "The distance of {arm} from its fitted mean, in standard errors,",
    "coverage": "The share of held-out arms whose mean is inside its 90% interval",
}


@dataclass(frozen=True)
class Comparison:
    stage: str
    """Where the replicates come from: "prior", "posterior" or "held-out"."""
    statistic: str
    columns: Array
    """The statistic of the log, and then of each replicate."""
    unit: float = 0.0
    """For the mean, the standard deviation of the log's arm means."""
    arm: str = ""
    sample: str = ""
    """Says so, if the statistic is that of a sample of the log."""
    detail: str = ""
    """A plainer statement of a failure."""

    @property
    def name(self) -> str:
        return "prior-data conflict" if self.statistic == "conflict" else f"{self.stage} {self.statistic}"

    @property
    def observed(self) -> float:
        return float(self.columns[0])

    @cached_property
    def replicates(self) -> Array:
        """One that overflowed is beyond any other."""
        return np.where(np.isnan(self.columns[1:]), np.inf, self.columns[1:])

    @cached_property
    def quantiles(self) -> Array:
        return np.quantile(self.replicates, [0.05, 0.5, 0.95], method="inverted_cdf")

    @property
    def p_value(self) -> float:
        above, below = (self.replicates >= self.observed).sum(), (self.replicates <= self.observed).sum()
        count = above + 1 if self.statistic in ("conflict", "arm mean") else 2 * (min(above, below) + 1)
        return float(min(count / len(self.columns), 1))

    @property
    def passed(self) -> bool:
        """A large log rejects any model, so the difference must also be large enough to matter."""
        typical = self.quantiles[1]
        size = {
            "mean": 2.5 * self.unit,
            "zeros": min(typical, 1 - typical),
            "coverage": 0.5,
            "curvature": 0.1,
        }.get(self.statistic, typical)
        return bool(self.p_value > _LEVEL or abs(self.observed - typical) < _LEAST_THAT_MATTERS * size)

    def sentence(self, advice: Advice, blames_prior: bool) -> str:
        low, typical, high = self.quantiles
        source = "the prior" if self.stage == "prior" else "the model"
        fact = f"{SUBJECTS[self.statistic].format(arm=self.arm)} is {self.observed:,.4g}{self.sample}"
        expected = f"{low:,.4g}" if low == high else f"{low:,.4g} to {high:,.4g}"
        if self.passed:
            return f"{fact}, which suits {source}."
        finding = self.detail or f"{fact}, where {source} expects {expected}."
        return f"{finding} {advice.on(self.statistic, bool(self.observed > typical), blames_prior)}"
