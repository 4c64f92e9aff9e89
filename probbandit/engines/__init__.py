"""Posteriors over the arms' worth, behind one small protocol."""

from typing import TypeAlias

from probbandit.engines.base import Posterior
from probbandit.engines.exact import ExactEngine
from probbandit.engines.lookahead import Lookahead
from probbandit.engines.sampling import SampledEngine, SamplerWarning
from probbandit.engines.select import ENGINES, Selection, select_engine

Engine: TypeAlias = ExactEngine | SampledEngine

__all__ = [
    "ENGINES",
    "Engine",
    "ExactEngine",
    "Lookahead",
    "Posterior",
    "SampledEngine",
    "SamplerWarning",
    "Selection",
    "select_engine",
]
