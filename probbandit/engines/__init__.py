"""Posteriors over the arms' worth, behind one small protocol."""

from typing import TypeAlias

from probbandit.engines.base import Negated, Posterior
from probbandit.engines.exact import ExactEngine
from probbandit.engines.lookahead import Lookahead
from probbandit.engines.sampling import Held, SampledEngine, SamplerWarning, Target
from probbandit.engines.select import ENGINES, Selection, select_engine

Engine: TypeAlias = ExactEngine | SampledEngine

__all__ = [
    "ENGINES",
    "Engine",
    "ExactEngine",
    "Held",
    "Lookahead",
    "Negated",
    "Posterior",
    "SampledEngine",
    "SamplerWarning",
    "Selection",
    "Target",
    "select_engine",
]
