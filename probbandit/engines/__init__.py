"""Posteriors over the arms' worth, behind one small protocol."""

from typing import TypeAlias

from probbandit.engines.base import Negated, Posterior, RewardMoments
from probbandit.engines.exact import ExactEngine
from probbandit.engines.linear import LinearEngine, Regression
from probbandit.engines.lookahead import Lookahead
from probbandit.engines.mcmc import Held, SampledEngine, SamplerWarning, Target
from probbandit.engines.select import ENGINES, Selection, Source, select_engine

Engine: TypeAlias = ExactEngine | LinearEngine | SampledEngine

__all__ = [
    "ENGINES",
    "Engine",
    "ExactEngine",
    "Held",
    "LinearEngine",
    "Lookahead",
    "Negated",
    "Posterior",
    "Regression",
    "RewardMoments",
    "SampledEngine",
    "SamplerWarning",
    "Selection",
    "Source",
    "Target",
    "select_engine",
]
