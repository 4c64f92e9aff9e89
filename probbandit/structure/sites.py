"""Running a model once, with its latents supplied, and recording what it declares.

Only this file and `handlers` know NumPyro's messages and the layout of its distributions.
"""

import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.handlers import substitute
from numpyro.primitives import Messenger

from probbandit.arrays import Array, Numbers, T, namespace, record
from probbandit.checks import ModelError
from probbandit.logs import Log

Model: TypeAlias = Callable[..., object]
Message: TypeAlias = dict[str, Any]
"""What NumPyro tells a handler about a site."""

# NumPyro keeps one handler stack for the whole process.
_ONE_MODEL_AT_A_TIME = threading.RLock()
_STARTED_IN: dict[str, int] = {}


@dataclass(frozen=True)
class Standard:
    kind: str
    """One of "normal", "gamma" (with unit rate), "beta" and "dirichlet"."""
    shapes: tuple[Numbers, ...] = ()
    transform: Callable[[Array], Array] = lambda variate: variate


# Keyed by exact type, since a subclass may have another density.
_STANDARD_FORMS: dict[type, Callable[[dist.Distribution], Standard]] = {
    dist.Normal: lambda d: Standard("normal", (), lambda z: d.loc + d.scale * z),
    dist.MultivariateNormal: lambda d: Standard(
        "normal", (), lambda z: d.loc + namespace(d.scale_tril, z).matvec(d.scale_tril, z)
    ),
    dist.Gamma: lambda d: Standard("gamma", (d.concentration,), lambda g: g / d.rate),
    dist.Chi2: lambda d: Standard("gamma", (d.concentration,), lambda g: g / d.rate),
    dist.Exponential: lambda d: Standard("gamma", (1.0,), lambda g: g / d.rate),
    dist.InverseGamma: lambda d: Standard("gamma", (d.concentration,), lambda g: d.rate / g),
    dist.Beta: lambda d: Standard("beta", (d.concentration1, d.concentration0)),
    dist.BetaProportion: lambda d: Standard("beta", (d.concentration1, d.concentration0)),
    dist.Uniform: lambda d: Standard("beta", (1.0, 1.0), lambda b: d.low + (d.high - d.low) * b),
    dist.Dirichlet: lambda d: Standard("dirichlet", (d.concentration,)),
}


def standard_form(distribution: dist.Distribution) -> Standard | None:
    rewrite = _STANDARD_FORMS.get(type(distribution))
    return rewrite(distribution) if rewrite else None


def signature_of(model: Model) -> inspect.Signature:
    """A handler that is used as a decorator does not take on its function's signature."""
    inner = inspect.unwrap(model, stop=lambda own: hasattr(own, "__signature__"))
    return signature_of(inner.fn) if isinstance(inner, Messenger) and inner.fn else inspect.signature(model)


def is_mixture(distribution: dist.Distribution) -> bool:
    return type(distribution) in (dist.MixtureSameFamily, dist.MixtureGeneral)


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """Remove the wrappers that plates, `expand` and `to_event` add."""
    while type(distribution) in (dist.Independent, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def leaves_of(tree: object) -> list[Array]:
    """In the order of their names.

    NumPyro's own order is a set's, which changes from process to process and would defeat JAX's cache.
    """
    leaves: list[Array] = []
    for part in jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, dist.Distribution)):
        leaves += leaves_of(parameters_of(part)) if isinstance(part, dist.Distribution) else [part]
    return leaves


def parameters_of(distribution: dist.Distribution) -> dict[str, object]:
    names = type(distribution).gather_pytree_data_fields()
    return dict(zip(names, distribution.tree_flatten()[0], strict=True))


@dataclass(frozen=True)
class Latent:
    distribution: dist.Distribution
    """Unwrapped."""
    shape: tuple[int, ...]
    standard: Standard | None
    scale: Array | None

    @property
    def is_discrete(self) -> bool:
        return bool(self.distribution.support.is_discrete)

    @property
    def transform(self) -> dist.transforms.Transform:
        """From unconstrained numbers to its values. Those of a discrete one stay as they are."""
        return dist.biject_to(dist.constraints.real if self.is_discrete else self.distribution.support)

    @property
    def unconstrained_shape(self) -> tuple[int, ...]:
        return tuple(self.transform.inverse_shape(self.shape))

    def states(self, name: str) -> range:
        """The values of a discrete one."""
        distribution, support = self.distribution, self.distribution.support
        with suppress(AttributeError, TypeError, ValueError), jax.ensure_compile_time_eval():
            ends = (
                (0, 1) if support is dist.constraints.boolean else (support.lower_bound, support.upper_bound)
            )
            (low,), (high,) = (np.unique(np.asarray(end)) for end in ends)
            if distribution.has_enumerate_support:
                return range(int(low), int(high) + 1)
        raise ModelError(
            f"The latent {name!r} is discrete, and its {type(distribution).__name__} has no one list of "
            "values to sum over. Give it a Bernoulli, Categorical, Binomial or DiscreteUniform prior with "
            "fixed ends."
        )

    def log_density(self, value: Array) -> Array:
        """Summed over the site's whole shape."""
        log_prob = self.distribution.log_prob(value) * (1.0 if self.scale is None else self.scale)
        return jnp.broadcast_to(log_prob, self.shape[: len(self.shape) - self.distribution.event_dim]).sum()


Source: TypeAlias = Callable[[str, Latent], Array]
"""Gives a latent's standard variate or, if it has no standard form or is named as given, its value."""


@dataclass(frozen=True)
class Param:
    value: Array
    constraint: dist.constraints.Constraint
    missing: bool
    """A ready-made model's placeholder, which nobody has given or fitted."""
    estimate: Callable[[Log], Numbers] | None
    """A ready-made model's rule for setting it from a log."""
    is_measured: bool
    """Whether that rule has the last word."""


def is_possible(distribution: dist.Distribution, value: Array) -> Array:
    """NumPyro's own checks do not survive tracing, and at a negative rate a count of 0 has a density."""
    return jnp.logical_and(
        distribution.support(value), distribution.rate >= 0 if type(distribution) is dist.Poisson else True
    )


def row_log_prob(distribution: dist.Distribution, scale: Numbers | None, value: Array) -> Array:
    """A row whose scale is 0 is left out, whatever its value."""
    support, is_inside = distribution.support, is_possible(distribution, value)
    if scale is None:
        return jnp.where(is_inside, distribution.log_prob(value), -jnp.inf)
    safe = jnp.where(is_inside, value, support.feasible_like(value)).astype(
        int if support.is_discrete else float
    )
    return jnp.where(
        scale == 0,
        0,
        jnp.where(is_inside, distribution.log_prob(safe), -jnp.inf) * jnp.where(scale == 0, 1, scale),
    )


@record
class Outcome:
    distribution: dist.Distribution
    scale: Numbers
    observed: Array
    """NaN where it is missing."""
    name: str | None = field(metadata={"static": True})
    """None for the one that is seen as the reward."""

    def log_prob(self) -> Array:
        with jax.enable_x64(True):
            return row_log_prob(self.distribution, self.scale, self.observed)


@dataclass
class Trace:
    latents: dict[str, Latent] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    """Of every sample site but the reward."""
    params: dict[str, Param] = field(default_factory=dict)
    reward: dist.Distribution = None
    """The distribution of the site named "reward", unwrapped."""
    reward_shape: tuple[int, ...] = ()
    reward_scale: Array | None = None
    observed: Array | None = None
    deterministics: dict[str, Array] = field(default_factory=dict)
    """All but the two below."""
    expected_reward: Array | None = None
    reward_values: Array | None = None
    reweighted: list[str] = field(default_factory=list)
    """Sites that are scaled or masked."""
    other_observed: dict[str, Latent] = field(default_factory=dict)
    """Factors, and observations that are not of rows."""
    in_order: dict[int, Outcome] = field(default_factory=dict)
    """The outcomes by their places, if there are several."""

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Besides the reward."""
        return {own.name: own for own in self.in_order.values() if own.name is not None}

    @property
    def sites(self) -> dict[str, Latent]:
        """Every sample site but the reward."""
        return self.latents | self.other_observed

    @property
    def n_categories(self) -> int:
        """How many values a categorical or ordinal reward can take, or 0."""
        is_categorical = isinstance(self.reward, dist.CategoricalProbs | dist.CategoricalLogits)
        return int(self.reward.support.upper_bound) + 1 if is_categorical else 0

    def other_log_prob(self) -> Array:
        """For each row, of the outcomes besides the reward."""
        return sum((outcome.log_prob() for outcome in self.outcomes.values()), jnp.zeros(self.reward_shape))

    def worth(self, values: Array | None) -> Array:
        return self.moments(values)[0] if self.expected_reward is None else self.expected_reward

    def moments(self, values: Array | None) -> tuple[Array, Array]:
        """Each row's mean reward and reward variance, or NaN where NumPyro has none."""
        if values is not None:
            mean = self.reward.probs @ values
            moments = [mean, (self.reward.probs * (values - mean[..., None]) ** 2).sum(-1)]
        else:
            moments = [_moment(self.reward, "mean"), _moment(self.reward, "variance")]
        mean, variance = (jnp.broadcast_to(moment, self.reward_shape) for moment in moments)
        return mean, variance


def _moment(distribution: dist.Distribution, name: str) -> Any:
    try:
        with jax.enable_x64(True):  # As its parameters were made.
            return getattr(distribution, name)
    except (NotImplementedError, AttributeError):
        return np.nan


class _HostArray(np.ndarray):
    """Lets a model run on NumPy, which compiles nothing, even if it uses JAX's `.at` or a loop's index."""

    def __getitem__(self, key: Any) -> Any:
        is_traced = any(isinstance(part, jax.core.Tracer) for part in (key if type(key) is tuple else (key,)))
        return jnp.asarray(np.asarray(self))[key] if is_traced else super().__getitem__(key)

    @property
    def at(self) -> Any:
        return jnp.asarray(np.asarray(self)).at


def for_model(array: T) -> T:
    return cast(T, array.view(_HostArray)) if isinstance(array, np.ndarray) else array


class _Recorder(Messenger):  # type: ignore[misc]
    def __init__(self, source: Source, given: frozenset[str]) -> None:
        super().__init__()
        self._given = given
        self.trace = Trace()
        self._source = source
        self._sampled: set[str] = set()
        self._supplied: set[str] = set()
        """Sites inside NumPyro's `scan` or `cond`, which reports them once it has run."""

    def process_message(self, site: Message) -> None:
        name = site.get("name")
        if site["type"] == "sample":
            self._sample(site["name"], site)
        elif site["type"] == "control_flow":
            site["kwargs"]["substitute_stack"].append(("substitute", partial(self._supply, *_steps(site))))
        elif site["type"] == "param":
            self._param(site["name"], site)
        elif site["type"] == "deterministic" and name in ("expected_reward", "reward_values"):
            setattr(self.trace, name, site["value"])
        elif site["type"] == "deterministic":
            self.trace.deterministics[site["name"]] = site["value"]

    def _param(self, name: str, site: Message) -> None:
        unset = site["value"] is None
        if unset:
            if not site["args"] or site["args"][0] is None:
                raise ModelError(f"numpyro.param({name!r}) needs a number or an array as its value.")
            site["value"] = for_model(site["args"][0])
        constraint = site["kwargs"].get("constraint", dist.constraints.real)
        missing = unset and site["kwargs"].get("placeholder", False)
        rule = site["kwargs"].get("estimate"), site["kwargs"].get("measured", False)
        self.trace.params[name] = Param(site["value"], constraint, missing, *rule)

    def _latent(self, name: str, site: Message, shape: tuple[int, ...]) -> Latent:
        distribution = unwrap(site["fn"])
        standard = None if name in self._given else standard_form(distribution)
        return Latent(distribution, shape, standard, site["scale"])

    def _value(self, name: str, latent: Latent) -> Array:
        value = for_model(self._source(name, latent))
        return (
            latent.standard.transform(value)
            if latent.standard
            else value.astype(int)
            if latent.is_discrete
            else value
        )

    def _supply(self, steps: tuple[int, ...], is_reversed: bool, site: Message) -> Array | None:
        """The values at every step, under the present step's distribution. NumPyro keeps that step's."""
        if site["type"] != "sample" or site["value"] is not None:
            return None
        name, shape = site["name"], site["fn"].shape(site["kwargs"]["sample_shape"])
        self._supplied.add(name)
        if name == "reward":
            return jnp.zeros(shape)
        value = jnp.asarray(self._value(name, self._latent(name, site, (*steps, *shape))))
        return value[::-1] if is_reversed else value

    def _sample(self, name: str, site: Message) -> None:
        if name in self._sampled:
            raise ModelError(f"Two sample sites are named {name!r}. Give each its own name.")
        self._sampled.add(name)
        distribution = unwrap(site["fn"])
        is_supplied = name in self._supplied
        sample_shape = site["kwargs"].get("sample_shape", ())
        shape = np.shape(site["value"]) if is_supplied else tuple(site["fn"].shape(sample_shape))
        if "outcome" in site:
            self.trace.in_order.update(site["outcome"])
            if "observed" not in site:
                return
        name = "reward" if "observed" in site else name
        if site["scale"] is not None or isinstance(distribution, dist.MaskedDistribution):
            self.trace.reweighted.append(name)
        if name == "reward":
            self.trace.reward, self.trace.reward_shape = distribution, shape
            self.trace.reward_scale = site["scale"]
            self.trace.observed = None if is_supplied else site.get("observed", site["value"])
            if site["value"] is None:
                site["value"] = np.broadcast_to(0, shape)
            return
        if site["value"] is None or is_supplied:
            self.trace.latents[name] = latent = self._latent(name, site, shape)
            site["value"] = site["value"] if is_supplied else self._value(name, latent)
        else:
            shape = np.broadcast_shapes(shape, np.shape(site["value"]))
            self.trace.other_observed[name] = Latent(distribution, shape, None, site["scale"])
        self.trace.values[name] = site["value"]


def _steps(message: Message) -> tuple[tuple[int, ...], bool]:
    """The axis that a `scan` adds to its sites, and whether it runs backwards. A `cond` adds none."""
    if message["fn"] is not scan_wrapper:
        return (), False
    _, _, inputs, length, is_reversed = message["args"]
    return (len(jax.tree.leaves(inputs)[0]) if length is None else length,), is_reversed


def require_working_jax() -> None:
    """JAX's threads do not survive a fork, and it would wait for them for ever."""
    if _STARTED_IN.setdefault("process", os.getpid()) != os.getpid():
        raise RuntimeError(
            "This needs JAX, which cannot run in a process that was forked after it started. Start workers "
            'with multiprocessing.get_context("spawn"), or make the first bandit after the fork.'
        )


def trace_model(
    model: Model,
    n_arms: int,
    source: Source,
    arm: Array,
    reward: Array | None = None,
    given: frozenset[str] = frozenset(),
    context: Array | None = None,
) -> Trace:
    """Run the model in double precision. Nothing is sampled. One `context` may stand for every row's."""
    require_working_jax()
    recorder = _Recorder(source, given)
    with _ONE_MODEL_AT_A_TIME, jax.enable_x64(True), np.errstate(all="ignore"), recorder:
        if context is None:
            model(n_arms, arm, reward=reward)
        else:
            rows = namespace(context).broadcast_to(context, (len(arm), context.shape[-1]))
            model(n_arms, arm, reward=reward, context=for_model(rows.copy()))
    return recorder.trace


@contextmanager
def with_params(params: Mapping[str, Numbers]) -> Iterator[None]:
    """Within this, models run with these values, which may be JAX tracers, at their `numpyro.param` sites."""
    with _ONE_MODEL_AT_A_TIME, substitute(data=jax.tree.map(for_model, dict(params))):
        yield
