"""Running a model once, with its latents supplied, and recording what it declares.

Only this file and `handlers` know NumPyro's messages.
"""

import inspect
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.handlers import substitute
from numpyro.primitives import Messenger

from probbandit.arrays import Array, Numbers, double_on_cpu, namespace
from probbandit.checks import ModelError
from probbandit.structure.distributions import standard_form, unwrap
from probbandit.structure.sites import Latent, Model, Param, Source, Trace

type Message = dict[str, Any]
"""What NumPyro tells a handler about a site."""

# NumPyro keeps one handler stack for the whole process.
_ONE_MODEL_AT_A_TIME = threading.RLock()

_STARTED_IN: dict[str, int] = {}


def signature_of(model: Model) -> inspect.Signature:
    """A handler that is used as a decorator does not take on its function's signature."""
    inner = inspect.unwrap(model, stop=lambda own: hasattr(own, "__signature__"))
    return signature_of(inner.fn) if isinstance(inner, Messenger) and inner.fn else inspect.signature(model)


class _HostArray(np.ndarray):
    """Lets a model run on NumPy, which compiles nothing, even if it uses JAX's `.at` or a loop's index."""

    def __getitem__(self, key: Any) -> Any:
        is_traced = any(isinstance(part, jax.core.Tracer) for part in (key if type(key) is tuple else (key,)))
        return jnp.asarray(np.asarray(self))[key] if is_traced else super().__getitem__(key)

    @property
    def at(self) -> Any:
        return jnp.asarray(np.asarray(self)).at


def for_model[T](array: T) -> T:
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
            site["kwargs"]["substitute_stack"].append(("substitute", partial(self._supply, _steps(site))))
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

    def _supply(self, steps: tuple[int, ...], site: Message) -> Array | None:
        """The values at every step, under the present step's distribution. NumPyro keeps that step's."""
        if site["type"] != "sample" or site["value"] is not None:
            return None
        name, shape = site["name"], site["fn"].shape(site["kwargs"]["sample_shape"])
        self._supplied.add(name)
        if name == "reward":
            return jnp.zeros(shape)
        return jnp.asarray(self._value(name, self._latent(name, site, (*steps, *shape))))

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


def _steps(message: Message) -> tuple[int, ...]:
    """The axis that a `scan` adds to its sites. A `cond` adds none."""
    if message["fn"] is not scan_wrapper:
        return ()
    _, _, inputs, length, _ = message["args"]
    return (len(jax.tree.leaves(inputs)[0]) if length is None else length,)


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
    with _ONE_MODEL_AT_A_TIME, double_on_cpu(), np.errstate(all="ignore"), recorder:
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
