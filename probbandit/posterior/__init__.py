"""Summaries of a posterior, written once for all engines."""

from probbandit.posterior.best_arm import integrated_best_arm
from probbandit.posterior.draws import blocks, draws
from probbandit.posterior.summary import Summary
