"""What to try when a check fails. It is never the model that was checked, or one that refuses the log."""

from dataclasses import dataclass

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.diagnostics.trial import Trial
from probbandit.families.late import LateAmount
from probbandit.families.revenue import ZeroOrAmount
from probbandit.families.support import BINARY
from probbandit.logs.stretches import PERIOD
from probbandit.structure import BoundModel

_MOST_LISTED_VALUES = 12

_FOR_THE_PRIOR = {
    ("spread between arms", True): "widen the prior: as it is, a bandit will be slow to believe a difference",
    ("spread between arms", False): "narrow the prior: as it is, a bandit explores too much",
    ("conflict", True): "give the prior a wider part, as in models/robust_prior.py",
    ("coverage", False): "move or widen the prior: it misses arms that it has not seen",
    ("coverage", True): "narrow the prior: it is vaguer about new arms than it need be",
    **{
        (mean, side): "move the prior to the rewards' scale"
        for mean in ("mean", "arm mean")
        for side in (True, False)
    },
}
_MISJUDGES = (
    "The model misjudges the arms' expected rewards, and may rank them wrongly.",
    ["revenue", "variances", "values"],
)
_FOR_THE_LIKELIHOOD = {
    ("mean", True): _MISJUDGES,
    ("mean", False): _MISJUDGES,
    ("arm mean", True): _MISJUDGES,
    ("spread", True): ("A bandit would commit too early.", ["counts", "variances"]),
    ("spread", False): ("A bandit would explore too long.", ["variances", "values"]),
    ("tail", True): (
        "Intervals will be too narrow while rewards are few.",
        ["counts", "revenue", "variances", "outliers"],
    ),
    ("tail", False): ("The likelihood has a heavier tail than the rewards.", ["values", "variances"]),
    ("zeros", True): ("The likelihood needs its own chance of a zero.", ["counts", "revenue"]),
    ("zeros", False): ("The likelihood makes zeros too common.", ["values", "variances"]),
    ("curvature", True): ("Add the square of a feature, or bin it: the rewards are not linear in it.", []),
    ("curvature", False): ("Try a model that is nearer to linear in the features.", []),
}


def is_revenue(bound: BoundModel) -> bool:
    return isinstance(bound.reference.reward, ZeroOrAmount | LateAmount)


@dataclass(frozen=True)
class Advice:
    refit: str
    """How to begin a sentence on the prior."""
    models: dict[str, str]
    """Those that are worth trying, by what they are for."""

    @classmethod
    def of(cls, trial: Trial, rewards: NumpyArray, are_estimates: bool) -> Advice:
        table, is_plain = trial.bound.reference, not trial.bound.is_contextual
        likelihood = type(table.reward).__name__
        values = np.unique(rewards)
        are_counts = len(values) > 0 and (values >= 0).all() and not (values % 1).any()
        has_variances = trial.name == "metric" or trial.form in (
            "Normal-Gamma",
            "linear regression with each arm's own noise",
        )
        are_clicks = len(values) > 0 and np.isin(values, (0, 1)).all()
        has_amounts = is_revenue(trial.bound)
        is_live_test = trial.encoding.features is None and all(
            each.name == PERIOD or each.window for each in trial.encoding.columns
        )
        offers = {
            "clicks": (
                "pb.models.conversion, which is for rewards of 0 or 1",
                is_live_test and are_clicks and trial.rewards.support is not BINARY,
            ),
            "counts": (
                "a negative binomial, as in models/overdispersed_counts.py",
                are_counts and not likelihood.startswith(("NegativeBinomial", "GammaPoisson")),
            ),
            "revenue": (
                "pb.models.revenue, whose means hold for amounts of any shape",
                is_live_test and (values == 0).any() and not (has_amounts or are_clicks),
            ),
            "variances": (
                f"pb.models.{'metric' if is_live_test else 'linear'}, which learns each arm's mean and "
                "variance",
                (is_live_test or not trial.encoding.columns)
                and not (are_estimates or has_variances or has_amounts or trial.encoding.window),
            ),
            "values": (
                "pb.models.dirichlet_categorical, for rewards on a fixed scale",
                is_plain and 1 < len(values) <= _MOST_LISTED_VALUES and not table.n_categories,
            ),
            "outliers": (
                "a Student-t, as in models/outliers.py, if extreme rewards should not count",
                likelihood != "StudentT",
            ),
        }
        refit = (
            "Make the prior's values params and fit them"
            if not table.params
            else "Fit the prior to logged rewards"
        )
        return cls(
            "" if trial.is_fitted else f"{refit} with pb.fit_prior, or ",
            {name: text for name, (text, suits) in offers.items() if suits},
        )

    def on(self, statistic: str, is_above: bool, blames_prior: bool) -> str:
        key = statistic, is_above
        if blames_prior or key not in _FOR_THE_LIKELIHOOD:
            sentence = self.refit + _FOR_THE_PRIOR.get(key, "change what the prior says of the noise")
            return f"{sentence[0].upper()}{sentence[1:]}."
        harm, wanted = _FOR_THE_LIKELIHOOD[key]
        offered = [self.models[name] for name in ["clicks", *wanted] if name in self.models][:2]
        return harm + f" Try {'; or '.join(offered)}." * bool(offered)
