"""Summaries of a posterior, written once for all engines."""

from probbandit.posterior.summary import blocks, draws, summarise

__all__ = ["blocks", "draws", "summarise"]
