"""What a check found."""

from typing import TYPE_CHECKING

import numpy as np

from probbandit import display
from probbandit.diagnostics.advice import Advice
from probbandit.diagnostics.findings import Comparison
from probbandit.engines.sampling import Health

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_POOR_FITS = 0.1


class Check:
    """The result of `check`."""

    def __init__(
        self, subject: str, comparisons: list[Comparison], health: list[Health], advice: Advice
    ) -> None:
        self._subject, self._comparisons, self._health, self._advice = subject, comparisons, health, advice
        self._failed = {each.name for each in comparisons if not each.passed}

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def findings(self) -> list[str]:
        """For each thing that is wrong, the evidence and what to try. The first is the one to start with."""
        is_healthy, of_sampler = self._sampler()
        failed = [
            each
            for each in self._comparisons
            if not each.passed
            # One fault often fails the same check twice.
            and not (
                each.stage == self._lesser_stage
                and {f"prior {each.statistic}", f"posterior {each.statistic}"} <= self._failed
            )
        ]
        failed.sort(key=lambda each: each.stage == self._lesser_stage)
        return [of_sampler] * (not is_healthy) + [self._sentence(each) for each in failed]

    def summary(self) -> "pd.DataFrame":
        """For each check: whether it `passed`, the log's `observed` statistic, the `lower` and `upper` ends
        of 90% of the replicates', the `p_value`, and the `finding` in words."""
        import pandas as pd

        rows = {
            each.name: [each.passed, each.observed, *each.quantiles[::2], each.p_value, self._sentence(each)]
            for each in self._comparisons
        }
        if self._health:
            is_healthy, sentence = self._sampler()
            rows["sampler health"] = [is_healthy, *[np.nan] * 4, sentence]
        columns = ["passed", "observed", "lower", "upper", "p_value", "finding"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("check")

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """A panel for each check, with the log's statistic against those of the replicates."""
        from probbandit import plots

        n_rows = -(-len(self._comparisons) // 4)
        if figure is None:
            import matplotlib.pyplot as plt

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

    @property
    def _lesser_stage(self) -> str:
        """A misplaced prior spoils the posterior. Otherwise, what fails in both is the likelihood."""
        return "posterior" if "prior mean" in self._failed else "prior"

    def _sentence(self, comparison: Comparison) -> str:
        fails_after_learning = f"posterior {comparison.statistic}" in self._failed
        is_pulled = comparison.statistic == "arm mean" and "prior-data conflict" in self._failed
        return comparison.sentence(
            self._advice, self._lesser_stage == "posterior" or is_pulled or not fails_after_learning
        )

    def _sampler(self) -> tuple[bool, str]:
        poor = [health for health in self._health if not health.is_good]
        if len(poor) <= _MOST_POOR_FITS * len(self._health):
            return True, f"MCMC was healthy in {len(self._health) - len(poor)} of {len(self._health)} fits."
        return False, (
            f"MCMC was unhealthy in {len(poor)} of {len(self._health)} fits ({poor[0]}), so the other "
            f"findings may be wrong. {poor[0].advice()}"
        )

    def _title(self) -> str:
        n_findings = len(self.findings)
        return f"Check of {self._subject}: {n_findings or 'no'} finding{'s' * (n_findings != 1)}"

    def __repr__(self) -> str:
        return "\n- ".join([self._title(), *self.findings])

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), self.summary().drop(columns="finding"), self.findings)
