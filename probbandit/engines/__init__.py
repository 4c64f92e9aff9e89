"""Posteriors over the arms' worth, behind one small protocol."""

from probbandit.engines.base import Posterior
from probbandit.engines.exact import ExactEngine, ExactPosterior
from probbandit.engines.lookahead import Lookahead

__all__ = ["ExactEngine", "ExactPosterior", "Lookahead", "Posterior"]
