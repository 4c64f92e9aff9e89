"""A live bandit."""

import copy
import os
import threading
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, NoReturn, Self, cast

import cloudpickle

from probbandit import display
from probbandit.bandit import storage
from probbandit.bandit.blueprint import Blueprint, Settings, Streams
from probbandit.bandit.history import History
from probbandit.bandit.learning import Learning
from probbandit.bandit.reading import Reading
from probbandit.bandit.reporting import Reporting
from probbandit.bandit.running import Running
from probbandit.bandit.serving import Serving
from probbandit.checks import ModelError
from probbandit.logs import Arms, Features
from probbandit.policies import Policy, Thompson
from probbandit.structure import Model

_LIVING: "weakref.WeakSet[Bandit]" = weakref.WeakSet()


class Bandit(Serving, Learning, Reporting):
    """Chooses arms and learns from their rewards. It is safe to share between threads.

    Args:
        model: A NumPyro function `model(n_arms, arm, reward=None)`, a fitted `Prior`, or None if the
            policy needs no posterior.
        arms: Labels, or a count K for the labels 0 to K - 1.
        features: For a model that takes a context, the features' names in order, or their number. By default
            they are a fitted prior's, or else those of the first context.
        policy: One of `probbandit.policies`; Thompson sampling by default.
        engine: "auto" takes the fastest that serves the model: "exact", "collapsed" or "mcmc".
        minimize: Rewards are costs, so that the best arm is the one of least worth.
        half_life: Forget: a reward counts half as much once this many more have come, to any arms.
        binarize: `(low, high)`, to clip each reward to that range and round it at random to 0 or 1.
        seed: Makes the decisions repeatable.

    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
    >>> bandit.update("red", 1)
    >>> bandit.summary()["mean"].round(2).to_dict()
    {'red': 0.67, 'blue': 0.5}
    """

    def __init__(
        self,
        model: Model | None,
        arms: int | Iterable[Hashable],
        *,
        features: int | Iterable[str] | None = None,
        policy: Policy | None = None,
        engine: str = "auto",
        minimize: bool = False,
        half_life: float | None = None,
        binarize: tuple[float, float] | None = None,
        seed: int | None = None,
    ) -> None:
        labels, streams = Arms(arms), Streams.seeded(seed)
        policy, model_seed = Thompson() if policy is None else policy, int(streams.sampler.integers(2**63))
        given = None if features is None else Features.of(features)
        settings = Settings(model, policy, engine, minimize, half_life, binarize, model_seed, given)
        self._start(Blueprint(settings, labels, History.empty(len(labels)), streams))
        if given is not None and self.features is None:
            raise ValueError("features were given, but the bandit has no model that takes a context.")

    def _start(self, blueprint: Blueprint, reading: Reading | None = None) -> Self:
        self._running, self._lock, self._has_warned = Running(blueprint, reading), threading.Lock(), False
        _LIVING.add(self)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, which is replaced whole or not at all."""
        with self._lock:
            storage.write(path, self._checkpoint(), self._running.reading.identity)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Model | None = None,
        *,
        resume: bool = False,
        seed: int | None = None,
        carry_over: bool = False,
        policy: Policy | None = None,
    ) -> Self:
        """Read what `save` wrote. No code is run from the file.

        Args:
            model: The model, unless it is a ready-made one. A prior's fitted values are in the file.
            resume: Go on with the saved random stream, just as the original does. By default the stream is
                a fresh one, so that workers do not repeat each other.
            seed: Makes a fresh stream repeatable.
            carry_over: Give the saved rewards to `model` even though it is not the one that was saved.
            policy: One to use instead of the saved one; needed if that was a custom policy.
        """
        if resume and seed is not None:
            raise ValueError("resume=True goes on with the saved random stream, so it takes no seed.")
        blueprint = storage.read(path, model, policy, carry_over)
        streams = blueprint.streams if resume else blueprint.streams.renewed(seed)
        return cls.__new__(cls)._start(replace(blueprint, streams=streams))

    def _checkpoint(self) -> Blueprint:
        """Drops the draws that were made ahead, so that this bandit goes on as one built from the result."""
        blueprint = self._running.blueprint()
        self._running = Running(
            replace(blueprint, streams=copy.deepcopy(blueprint.streams)), self._running.reading
        )
        return blueprint

    def __deepcopy__(self, memo: Any = None) -> Self:
        with self._lock:
            return type(self).__new__(type(self))._start(self._checkpoint(), self._running.reading)

    __copy__ = __deepcopy__

    def __getstate__(self) -> bytes:
        """Models are often closures or a notebook's functions, which only cloudpickle can send."""
        with self._lock:
            running = self._running
            if running.memory.sampled is not None:
                running.reading.require_unchanged(running.settings.model, len(running.arms))
            # With its reading, an exact bandit needs nothing of JAX, which hangs in a forked process.
            return bytes(
                cloudpickle.dumps((running.blueprint(), None if running.memory.sampled else running.reading))
            )

    def __setstate__(self, state: bytes) -> None:
        blueprint, reading = cloudpickle.loads(state)
        try:
            self._start(replace(blueprint, streams=Streams.seeded(None)), reading)
        except (ModelError, RuntimeError) as error:
            self._running, self._lock = cast(Running, _Unusable(error)), threading.Lock()

    def __repr__(self) -> str:
        with self._lock:
            running = self._running
            selection, rewards = running.reading.selection, running.memory.n_rewards
        family = "no model" if selection is None else f"{selection.form}, {self.engine}"
        return (
            f"<Bandit of {running.arms}: {family}; {self.policy}; {rewards:,} reward{'s' * (rewards != 1)}>"
        )

    def _repr_html_(self) -> str:
        return display.as_html(
            repr(self)[1:-1], None if self.engine is None or self.features is not None else self.summary()
        )


class _Unusable:
    """Puts an error off until first use, since a process pool hangs if a worker cannot unpickle its task."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error


def _after_fork() -> None:
    """A forked worker gets its own random streams, and locks that no thread of the parent holds."""
    for bandit in list(_LIVING):
        bandit._lock = threading.Lock()
        bandit._running.renew_streams()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
