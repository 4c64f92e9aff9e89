"""Summaries of a posterior, written once for all engines."""

from probbandit.posterior.contest import integrated_contest
from probbandit.posterior.draws import blocks, draws
from probbandit.posterior.summary import Summary

__all__ = ["Summary", "blocks", "draws", "integrated_contest"]
