"""Drawing from plain tables. Each function takes and returns Matplotlib axes."""

from probbandit.plots.arms import posteriors, prior_posterior, prob_best
from probbandit.plots.fits import predictive_check, shrinkage
from probbandit.plots.rounds import allocation, regret

__all__ = [
    "allocation",
    "posteriors",
    "predictive_check",
    "prior_posterior",
    "prob_best",
    "regret",
    "shrinkage",
]
