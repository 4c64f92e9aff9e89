"""All that it takes to build a bandit again."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from probbandit.bandit.history import History
from probbandit.logs import Arms, Features
from probbandit.policies import Policy
from probbandit.structure import Model


@dataclass(frozen=True)
class Settings:
    model: Model | None
    policy: Policy
    engine: str
    minimize: bool
    half_life: float | None
    binarize: tuple[float, float] | None
    model_seed: int
    """For the prior's draws and for summaries, which every copy of the bandit shares."""
    features: Features | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise TypeError(
                f"policy must be an instance such as pb.policies.Thompson(), not {self.policy!r}."
            )
        if self.model is None and self.policy.uses_posterior:
            raise ValueError(f"{self.policy} needs a posterior, so the bandit needs a model.")
        if not isinstance(self.minimize, bool | np.bool_):
            raise TypeError(f"minimize must be True or False, not {self.minimize!r}.")
        half_life = self.half_life
        if half_life is not None and not (
            isinstance(half_life, int | float | np.number) and 0 < half_life < math.inf
        ):
            raise ValueError(f"half_life must be a number of rewards above 0, or None, not {half_life!r}.")


@dataclass(frozen=True)
class Streams:
    """Looking at draws has its own stream, so that it never changes a decision."""

    decisions: np.random.Generator
    draws: np.random.Generator
    sampler: np.random.Generator

    @classmethod
    def seeded(cls, seed: Any) -> Self:
        return cls(*np.random.default_rng(seed).spawn(3))

    def renewed(self, seed: int | None) -> Self:
        """With a seed, streams that depend on it and on how far these have come."""
        position = self.decisions.bit_generator.state["state"]["state"]
        return self.seeded(None if seed is None else [seed, position])


@dataclass(frozen=True)
class Blueprint:
    settings: Settings
    arms: Arms
    history: History
    streams: Streams
