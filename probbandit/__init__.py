"""Bayesian bandits from plain NumPyro models."""

# Parts load on first use, so that `probbandit --help` does not wait for JAX.
lazy from probbandit import bounds, models, plots, policies
lazy from probbandit.bandit import Bandit, Decision, DriftWarning, PriorConflictWarning
lazy from probbandit.checks import ModelError
lazy from probbandit.diagnostics import Check, check, compare_models
lazy from probbandit.engines import SamplerWarning
lazy from probbandit.evaluation import OverlapWarning, evaluate
lazy from probbandit.experiment import Experiment, StorageError, StoredDecision
lazy from probbandit.fitting import Prior, fit_prior, match_moments
lazy from probbandit.logs import Log, read_log
lazy from probbandit.simulation import RewardTable, Simulation, simulate

__version__ = "0.1.0"

__all__ = [
    "Bandit",
    "Check",
    "Decision",
    "DriftWarning",
    "Experiment",
    "Log",
    "ModelError",
    "OverlapWarning",
    "Prior",
    "PriorConflictWarning",
    "RewardTable",
    "SamplerWarning",
    "Simulation",
    "StorageError",
    "StoredDecision",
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


def __dir__() -> list[str]:
    return __all__
