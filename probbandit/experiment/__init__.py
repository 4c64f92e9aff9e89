"""A bandit whose decisions and rewards are kept in a SQL database. It needs the extra `serve`."""

from probbandit.experiment.answers import StorageError, StoredDecision
from probbandit.experiment.experiment import Experiment

__all__ = ["Experiment", "StorageError", "StoredDecision"]
