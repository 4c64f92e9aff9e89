"""Judging a bandit on logged traffic."""

from probbandit.evaluation.estimators import OverlapWarning
from probbandit.evaluation.off_policy import evaluate

__all__ = ["OverlapWarning", "evaluate"]
