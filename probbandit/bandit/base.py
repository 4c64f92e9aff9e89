"""What the parts of `Bandit` share."""

import threading
from typing import Any, cast

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.binding import suited
from probbandit.bandit.running import Running
from probbandit.logs import Features, read_contexts
from probbandit.policies import Policy
from probbandit.structure import Model

NO_CONTEXT = "A context was given, but the bandit has no model that takes one."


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
    def features(self) -> list[str] | int | None:
        """The names of the context's features in order, or their number; None if it takes none."""
        features = self._running.features
        return None if features is None else features.public

    def expected_features(self) -> Features | None:
        return self._running.features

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

    def _situated(self, context: Any, *, batch: bool = False) -> tuple[Running, Array | None]:
        """With the lock held: the working parts, and the context as rows by features."""
        running = self._running
        if running.features is None:
            if context is not None:
                raise ValueError(NO_CONTEXT)
            return running, None
        if (row := running.features.one_row(context)) is not None:
            running.check_contexts(row)
            return running, row
        if context is None:
            raise ValueError("The model takes a context, so pass its features as context=.")
        if batch and running.features.size and isinstance(context, list) and not context:
            return running, np.zeros((0, running.features.size))
        contexts = read_contexts(context)
        if not batch and len(contexts.values) != 1:
            raise ValueError(
                f"This takes one context, not {len(contexts.values):,}. For a batch, use choose_many."
            )
        running = suited(running, contexts)
        rows = cast(Features, running.features).arranged(contexts)
        running.check_contexts(rows)
        self._running = running
        return running, rows
