"""The failures that a caller, or an HTTP status, may need to tell apart."""


class StorageError(ConnectionError):
    """The database cannot be reached or used. The call is safe to repeat."""


class NotFound(LookupError, ValueError):
    """There is no such experiment or decision."""


class Conflict(ValueError):
    """It contradicts what is stored."""


class ModelNeeded(ValueError):
    """The stored bandit does not open with the model and the policy that this process was given."""
