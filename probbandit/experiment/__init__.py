"""A bandit whose decisions and rewards are kept in a SQL database. It needs the extra `serve`."""

from probbandit.experiment.errors import StorageError
from probbandit.experiment.experiment import Experiment, StoredDecision

__all__ = ["Experiment", "StorageError", "StoredDecision"]
