"""Bayesian bandits from plain NumPyro models."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probbandit import bounds, models, plots, policies
    from probbandit.bandit import Bandit, Decision, DriftWarning, PriorConflictWarning
    from probbandit.checks import ModelError
    from probbandit.diagnostics import Check, check, compare_models
    from probbandit.engines import SamplerWarning
    from probbandit.evaluation import OverlapWarning, evaluate
    from probbandit.fitting import Prior, fit_prior, match_moments
    from probbandit.logs import Log, read_log
    from probbandit.simulation import RewardTable, Simulation, simulate

__version__ = "0.1.0"

__all__ = [
    "Bandit",
    "Check",
    "Decision",
    "DriftWarning",
    "Log",
    "ModelError",
    "OverlapWarning",
    "Prior",
    "PriorConflictWarning",
    "RewardTable",
    "SamplerWarning",
    "Simulation",
    "bounds",
    "check",
    "compare_models",
    "evaluate",
    "fit_prior",
    "match_moments",
    "models",
    "plots",
    "policies",
    "read_log",
    "simulate",
]

# Parts load on first use, so that `probbandit --help` does not wait for JAX.
_PARTS = {
    "bandit": ["Bandit", "Decision", "DriftWarning", "PriorConflictWarning"],
    "checks": ["ModelError"],
    "diagnostics": ["Check", "check", "compare_models"],
    "engines": ["SamplerWarning"],
    "evaluation": ["OverlapWarning", "evaluate"],
    "fitting": ["Prior", "fit_prior", "match_moments"],
    "logs": ["Log", "read_log"],
    "simulation": ["RewardTable", "Simulation", "simulate"],
}
_HOMES = {name: part for part, names in _PARTS.items() for name in names}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'probbandit' has no attribute {name!r}")
        module = importlib.import_module(f"probbandit.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return __all__
