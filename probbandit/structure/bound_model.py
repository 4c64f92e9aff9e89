"""A model bound to a number of arms."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import biject_to
from numpyro.distributions.constraints import Constraint

from probbandit.arrays import Array, NumpyArray, double_on_cpu
from probbandit.checks import ModelError
from probbandit.logs import Encoding, Features
from probbandit.logs.encoding import made_up_numbers
from probbandit.structure.formulas import Formulas, symbols
from probbandit.structure.row_latents import summed_out
from probbandit.structure.sites import Latent, Model, Source, Trace
from probbandit.structure.tracing import trace_model, with_params
from probbandit.structure.with_inputs import WithInputs


@dataclass(frozen=True)
class BoundModel:
    """A model that `bind` has found to keep the contract.

    Rows depend on their arm alone, so one row for each arm says everything about the model. That is
    the only way it is called after the checks, which also lets it index NumPy arrays by `arm`.
    A contextual model is called at one made-up context, unless another is given.
    """

    model: Model
    n_arms: int
    point: dict[str, Array]
    """An arbitrary value of each latent, in the terms of `sites.Source`."""
    reference: Trace
    """The model at that point, with one row for each arm."""
    values: Array | None
    """What each category is worth, if rewards are categorical."""
    context: Array | None = None
    """The made-up context, if the model takes one."""
    given: frozenset[str] = frozenset()
    """Latents and params to treat as known but arbitrary, for which `point` holds the value itself."""
    summed: frozenset[str] = frozenset()
    """The discrete latents that each row has its own of. No trace shows them."""

    def with_given(self, names: Iterable[str]) -> Self:
        """Whatever is then found to hold, holds for any values of these latents or params."""
        values = self.reference.values | {name: param.value for name, param in self.reference.params.items()}
        given = {name: np.array(values[name], float) for name in names}
        return replace(self, point=self.point | given, given=self.given.union(given))

    @property
    def given_params(self) -> list[str]:
        return [name for name in self.reference.params if name in self.given]

    def trace(
        self,
        point: Mapping[str, Array],
        arm: Array | None = None,
        reward: Array | None = None,
        context: Array | None = None,
    ) -> Trace:
        def source(name: str, latent: Latent) -> Array:
            if name not in point or np.shape(point[name]) != latent.shape:
                raise ModelError(
                    f"The site {name!r} changes with the data. Latents must be the same for any rows, so "
                    "fold noise that belongs to one row into the reward's distribution."
                )
            return point[name]

        with with_params({name: point[name] for name in self.given_params}):
            return self.trace_from(source, self.given, arm, reward, context)

    def trace_from(
        self,
        source: Source,
        given: frozenset[str] = frozenset(),
        arm: Array | None = None,
        reward: Array | None = None,
        context: Array | None = None,
    ) -> Trace:
        arm = np.arange(self.n_arms) if arm is None else arm
        context = self.context if context is None else context
        return summed_out(
            lambda own: trace_model(self.model, self.n_arms, own, arm, reward, given, context),
            source,
            self.summed,
        )

    @property
    def is_contextual(self) -> bool:
        return self.context is not None

    @property
    def n_features(self) -> int:
        return 0 if self.context is None else len(self.context)

    @property
    def encoding(self) -> Encoding:
        if isinstance(self.model, WithInputs):
            return self.model.encoding
        return Encoding(Features(self.n_features) if self.is_contextual else None)

    def made_up(self, n_rows: int) -> NumpyArray:
        return made_up_rows(self.encoding, n_rows)

    @property
    def has_light_tails(self) -> bool:
        """Whether a sample's variance says anything about the true one."""
        return type(self.reference.reward) in (dist.Normal, dist.Exponential, dist.Poisson)

    def rows(self, n_rows: int) -> tuple[Array, Array]:
        """Made-up arms and rewards, in no order and with unequal counts."""
        generator = np.random.default_rng(0)
        uniform = generator.random(n_rows)
        arm = (uniform * uniform * self.n_arms).astype(int)
        if getattr(self.reference.reward.support, "is_discrete", False):
            return arm, generator.integers(2, size=n_rows)
        return arm, generator.random(n_rows)

    @property
    def is_ready_made(self) -> bool:
        """Such a model checks its own arguments, and the tests hold it to the contract."""
        return bool(getattr(self.model, "is_ready_made", False))

    @property
    def takes_only_times(self) -> bool:
        """Whether it is a ready-made model with periods or a window."""
        return self.is_contextual and self.is_ready_made and self.encoding.features is None

    @property
    def has_one_prior_for_rows(self) -> bool:
        return not self.is_contextual or self.takes_only_times

    @cached_property
    def observes_reward_itself(self) -> bool:
        """As opposed to a transform of it, such as its log."""
        if self.is_ready_made:
            return True
        arm = np.arange(self.n_arms)
        examples = self.point, self.rows(self.n_arms)[1]
        point, reward = symbols(examples)
        observed = Formulas(lambda point, reward: self.trace(point, arm, reward).observed, *examples)
        return np.array_equal(observed(point, reward), reward)

    def observed_at_probes(self) -> list[float]:
        """What the likelihood sees of some fixed rewards. Saved files hold these to tell transforms apart."""
        powers = 10.0 ** np.arange(-9, 16)
        rewards = np.concatenate([[-3, 0.02, 0.7, 30, 5000], powers, -powers])
        if self.reference.reward.support.is_discrete:
            rewards = np.append([0, 1, 2, 30, 5000], powers[9:].astype(int))
        seen = self.trace(self.point, np.zeros(len(rewards), int), rewards).observed
        return list(np.nan_to_num(np.asarray(seen, float)).tolist())

    def shared_latents(self) -> list[str]:
        """Those that do not hold one value, or one Dirichlet vector, for each arm."""

        def is_own(latent: Latent) -> bool:
            is_vector = latent.standard and latent.standard.kind == "dirichlet"
            return (latent.shape[:-1] if is_vector else latent.shape) == (self.n_arms,)

        return [name for name, latent in self.reference.latents.items() if not is_own(latent)]

    def describe_latents(self) -> str:
        latents = self.reference.latents.items()
        return ", ".join(f"{name!r} ({type(latent.distribution).__name__})" for name, latent in latents)

    def require_replicable(self, job: str) -> None:
        if "Censored" in type(self.reference.reward).__name__:
            raise ModelError(
                f"{job} draws new rewards, and a censored distribution does not say when those would be cut "
                "short. For durations, observe whether each ended, as a Poisson count whose exposure is "
                "the time waited."
            )

    def require_values(self) -> None:
        """Refuse a ready-made model whose hyperparameters are still placeholders."""
        if missing := [name for name, param in self.reference.params.items() if param.missing]:
            raise ModelError(
                f"The model has no value for {', '.join(missing)}, and no default suits data of every "
                "scale. Pass the values when you make the model, or estimate them from logged data with "
                "pb.fit_prior(model, log)."
            )


def made_up_rows(encoding: Encoding, n_rows: int) -> NumpyArray:
    return np.hstack(
        [
            encoding.made_up(n_rows),
            made_up_numbers(n_rows, encoding.features.size if encoding.features else 0),
        ]
    )


def changed_model() -> ModelError:
    return ModelError(
        "The model has changed since the bandit was made, as when a notebook rebinds a global that it reads. "
        "Put that back, or make the bandit again."
    )


def arbitrary_value(latent: Latent, generator: np.random.Generator) -> Array:
    """A value in the latent's support with no special relation to any other."""
    if latent.standard is not None:
        value = generator.uniform(0.1, 0.9, latent.shape)
        return value / value.sum(-1, keepdims=True) if latent.standard.kind == "dirichlet" else value
    support = latent.distribution.support
    return inside_support(support, latent.shape, lambda free: generator.uniform(-1, 1, free))


def inside_support(
    support: Constraint, shape: tuple[int, ...], free: Callable[[tuple[int, ...]], Array]
) -> Array:
    """From unconstrained numbers of any shape. It is a NumPy array, even inside a `scan`."""
    with double_on_cpu(), jax.ensure_compile_time_eval():
        if support.is_discrete:
            return np.asarray(support.feasible_like(np.zeros(shape))).astype(int)
        transform = biject_to(support)
        return np.asarray(transform(free(tuple(transform.inverse_shape(shape)))))
