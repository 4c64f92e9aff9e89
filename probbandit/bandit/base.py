"""What the parts of `Bandit` share."""

import threading
from typing import Any

from probbandit.bandit.running import Running
from probbandit.policies import Policy
from probbandit.structure import Model


class Base:
    _running: Running
    """Replaced whole when the arms change, so it is read with the lock held."""
    _lock: threading.Lock
    _has_warned: bool

    @property
    def arms(self) -> list[Any]:
        """The labels, with those that are retired."""
        return list(self._running.arms.labels)

    @property
    def retired(self) -> list[Any]:
        running = self._running
        return running.arms.take(running.memory.retired)

    @property
    def has_labels(self) -> bool:
        """Whether the arms were given as labels rather than as a count."""
        return self._running.arms.named

    @property
    def model(self) -> Model | None:
        return self._running.settings.model

    @property
    def policy(self) -> Policy:
        return self._running.settings.policy

    @property
    def minimize(self) -> bool:
        return self._running.settings.minimize

    @property
    def half_life(self) -> float | None:
        return self._running.settings.half_life

    @property
    def engine(self) -> str | None:
        """The name of the engine that holds the posterior, or None without a model."""
        engine = self._running.memory.engine
        return None if engine is None else engine.name
