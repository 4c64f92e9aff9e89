"""What a check found."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy import matplotlib.pyplot as plt
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from probbandit import display
from probbandit.arrays import Array
from probbandit.diagnostics.advice import Advice
from probbandit.engines.mcmc import SamplerDiagnostics
lazy from probbandit import plots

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
_MOST_POOR_FITS = 0.1


class Verdict(NamedTuple):
    """Of a check that needs no replicates."""

    passed: bool
    sentence: str


def sampler_verdict(health: list[SamplerDiagnostics]) -> Verdict:
    poor = [each for each in health if not each.is_good]
    if len(poor) <= _MOST_POOR_FITS * len(health):
        return Verdict(True, f"MCMC was healthy in {len(health) - len(poor)} of {len(health)} fits.")
    return Verdict(
        False,
        f"MCMC was unhealthy in {len(poor)} of {len(health)} fits ({poor[0]}), so the other findings may be "
        f"wrong. {poor[0].advice()}",
    )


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
    outcome: str = ""
    """If there are several."""

    @property
    def name(self) -> str:
        return f"{self.outcome}: " * bool(self.outcome) + self.kind

    @property
    def kind(self) -> str:
        return "prior-data conflict" if self.statistic == "conflict" else f"{self.stage} {self.statistic}"

    @property
    def observed(self) -> float:
        return float(self.columns[0])

    @cached_property
    def replicates(self) -> Array:
        """One that overflowed is beyond any other."""
        return np.where(np.isnan(np.asarray(self.columns[1:])), np.inf, self.columns[1:])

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


class Check:
    """The result of `check`. Print it to see what is wrong, and what to try.

    Examples
    --------
    >>> import probbandit as pb
    >>> log = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [30, 40]}
    >>> result = pb.check(pb.models.beta_bernoulli(1, 1000), log)
    >>> result.passed, "prior" in result.findings[0]
    (False, True)
    """

    def __init__(
        self,
        subject: str,
        comparisons: list[Comparison],
        verdicts: dict[str, Verdict],
        advice: dict[str, Advice],
    ) -> None:
        self._subject, self._comparisons, self._verdicts, self._advice = (
            subject,
            comparisons,
            verdicts,
            advice,
        )
        self._failed = {
            name: {each.kind for each in comparisons if each.outcome == name and not each.passed}
            for name in advice
        }

    @property
    def passed(self) -> bool:
        """Whether the model passed every check."""
        return not self.findings

    @property
    def findings(self) -> list[str]:
        """For each thing that is wrong, the evidence and what to try. The first is the one to start with."""
        failed = [
            each
            for each in self._comparisons
            if not each.passed
            # One fault often fails the same check twice.
            and not (
                each.stage == self._lesser_stage(each)
                and {f"prior {each.statistic}", f"posterior {each.statistic}"} <= self._failed[each.outcome]
            )
        ]
        failed.sort(key=lambda each: each.stage == self._lesser_stage(each))
        first = [each.sentence for each in self._verdicts.values() if not each.passed]
        return first + [self._sentence(each) for each in failed]

    def summary(self) -> pd.DataFrame:
        """Tabulate every check, whether it passed or not.

        Returns
        -------
        pandas.DataFrame
            A row for each check. It has whether it `passed`, the log's `observed` statistic, the `lower` and
            `upper` ends of 90% of the replicates' statistics, the `p_value`, and the `finding` in words.

        Examples
        --------
        >>> import probbandit as pb
        >>> log = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [30, 40]}
        >>> result = pb.check(pb.models.beta_bernoulli(1, 1000), log)
        >>> result.summary().loc["prior mean", ["passed", "observed"]].to_dict()
        {'passed': False, 'observed': 0.35}
        """
        rows = {
            each.name: [each.passed, each.observed, *each.quantiles[::2], each.p_value, self._sentence(each)]
            for each in self._comparisons
        }
        rows |= {name: [each.passed, *[np.nan] * 4, each.sentence] for name, each in self._verdicts.items()}
        columns = ["passed", "observed", "lower", "upper", "p_value", "finding"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("check")

    def plot(self, figure: Figure | None = None) -> Figure:
        """Plot a panel for each check, with the log's statistic against those of the replicates.

        Parameters
        ----------
        figure
            The Matplotlib figure to draw on. By default a new one is made.

        Examples
        --------
        >>> import probbandit as pb
        >>> log = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [30, 40]}
        >>> result = pb.check(pb.models.beta_bernoulli(1, 1000), log)
        >>> figure = result.plot()
        """
        n_rows = -(-len(self._comparisons) // 4)
        if figure is None:
            figure = plt.figure(layout="constrained")
        figure.set_size_inches(11, 2.3 * n_rows)
        for at, each in enumerate(self._comparisons, start=1):
            ax = figure.add_subplot(n_rows, 4, at)
            plots.predictive_check(each.replicates, each.observed, label=each.name.capitalize(), ax=ax)
            ax.set_title(
                "Passed" if each.passed else "Failed", fontweight="normal" if each.passed else "bold"
            )
            if legend := ax.get_legend():
                legend.remove()
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
        return figure

    def _lesser_stage(self, comparison: Comparison) -> str:
        """A misplaced prior spoils the posterior. Otherwise, what fails in both is the likelihood."""
        return "posterior" if "prior mean" in self._failed[comparison.outcome] else "prior"

    def _sentence(self, comparison: Comparison) -> str:
        outcome, failed = comparison.outcome, self._failed[comparison.outcome]
        is_pulled = comparison.statistic == "arm mean" and "prior-data conflict" in failed
        blames_prior = (
            self._lesser_stage(comparison) == "posterior"
            or is_pulled
            or f"posterior {comparison.statistic}" not in failed
        )
        return f"Outcome {outcome!r}: " * bool(outcome) + comparison.sentence(
            self._advice[outcome], blames_prior
        )

    def _title(self) -> str:
        n_findings = len(self.findings)
        return f"Check of {self._subject}: {n_findings or 'no'} finding{'s' * (n_findings != 1)}"

    def __repr__(self) -> str:
        return "\n- ".join([self._title(), *self.findings])

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), self.summary().drop(columns="finding"), self.findings)
