"""What a caller gets back: a decision, or one of the failures that an HTTP status tells apart."""

from typing import Any, NamedTuple


class StoredDecision(NamedTuple):
    id: str
    arm: Any
    propensity: float
    """The probability with which the arm was picked."""


class StorageError(ConnectionError):
    """The database cannot be reached or used. The call is safe to repeat."""


class NotFound(LookupError, ValueError):
    """There is no such experiment or decision."""


class Conflict(ValueError):
    """It contradicts what is stored."""


class ModelNeeded(ValueError):
    """The stored bandit does not open with the model and the policy that this process was given."""
