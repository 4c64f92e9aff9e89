"""Whether a statistic of the log is one that the model could give, and what to try if it is not."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probbandit.arrays import Array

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
    "coverage": "The share of held-out arms whose mean is inside its 90% interval",
}
_REFIT = "Fit the prior to logged rewards with pb.fit_prior, or "
_FOR_THE_PRIOR = {
    ("mean", True): _REFIT + "move it to the rewards' scale.",
    ("mean", False): _REFIT + "move it to the rewards' scale.",
    ("spread between arms", True): _REFIT
    + "widen it: as it is, a bandit will be slow to believe a difference.",
    ("spread between arms", False): _REFIT
    + "let the arms share a baseline: as it is, a bandit explores too much.",
    ("conflict", True): _REFIT + "give it a wide part, as in models/robust_prior.py.",
    ("coverage", False): _REFIT + "move or widen it: it misses arms that it has not seen.",
    ("coverage", True): _REFIT + "narrow it: it is vaguer about new arms than it need be.",
}
_FOR_THE_LIKELIHOOD = {
    ("mean", True): "Try a likelihood with the rewards' skew: this one misjudges what arms are worth.",
    ("mean", False): "Try a likelihood with the rewards' skew: this one misjudges what arms are worth.",
    ("spread", True): "A bandit would commit too early. Try a likelihood that learns its own spread, such as "
    "a negative binomial for counts or pb.models.normal_gamma.",
    ("spread", False): "A bandit would explore too long. Try a likelihood that learns its own spread, or one "
    "with a lighter tail.",
    (
        "tail",
        True,
    ): "Try a heavier tail, such as a Student-t, a lognormal or a negative binomial, or a variance "
    "for each arm.",
    ("curvature", True): "Add the square of a feature, or bin it: the rewards are not linear in it.",
    ("curvature", False): "Try a model that is nearer to linear in the features.",
    ("tail", False): "Try a lighter tail or, for rewards on a fixed scale, pb.models.dirichlet_categorical.",
    (
        "zeros",
        True,
    ): "Try a likelihood with its own chance of a zero, such as pb.models.revenue for amounts, or a "
    "negative binomial for counts.",
    ("zeros", False): "Try a likelihood that makes zeros rarer, or subtract the least possible reward.",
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
        count = above + 1 if self.statistic == "conflict" else 2 * (min(above, below) + 1)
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

    def sentence(self, blames_prior: bool) -> str:
        low, typical, high = self.quantiles
        source = "the prior" if self.stage == "prior" else "the model"
        fact = f"{SUBJECTS[self.statistic].format(arm=self.arm)} is {self.observed:,.4g}"
        expected = f"{low:,.4g}" if low == high else f"{low:,.4g} to {high:,.4g}"
        if self.passed:
            return f"{fact}, which suits {source}."
        key = self.statistic, bool(self.observed > typical)
        if blames_prior or key not in _FOR_THE_LIKELIHOOD:
            advice = _FOR_THE_PRIOR.get(key, _REFIT + "change what it says of the noise.")
        else:
            advice = _FOR_THE_LIKELIHOOD[key]
        return f"{fact}, where {source} expects {expected}. {advice}"
