"""Judging models against a log."""

from probbandit.diagnostics.compare import compare_models
from probbandit.diagnostics.predictive_checks import check
from probbandit.diagnostics.result import Check

__all__ = ["Check", "check", "compare_models"]
