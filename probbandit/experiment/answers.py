"""What a caller gets back: a decision, or one of the failures that an HTTP status tells apart."""

from typing import Any, NamedTuple


class StoredDecision(NamedTuple):
    """A decision that `Experiment.decide` made and stored.

    Parameters
    ----------
    id
        The decision's id, by which to send its reward.
    arm
        The label of the arm to pull.
    propensity
        The probability with which the arm was picked.

    Examples
    --------
    >>> import probbandit as pb
    >>> from tempfile import mkdtemp
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
    >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
    >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
    >>> decision_id, arm, propensity = experiment.decide()
    >>> experiment.reward(decision_id, 1)
    'counted'
    """

    id: str
    arm: Any
    propensity: float
    """The probability with which the arm was picked."""


class StorageError(ConnectionError):
    """An experiment's database cannot be reached or used.

    It is a `ConnectionError`, and the call that raised it is safe to repeat.
    """


class NotFound(LookupError, ValueError):
    """There is no such experiment or decision."""


class Conflict(ValueError):
    """It contradicts what is stored."""


class ModelNeeded(ValueError):
    """The stored bandit does not open with the model and the policy that this process was given."""
