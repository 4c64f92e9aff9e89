"""Handlers under which a model declares something simpler than it does alone."""

from collections.abc import Callable, Collection, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger, deterministic

from probbandit.arrays import Array, namespace
from probbandit.checks import ModelError
from probbandit.structure.distributions import unwrap
from probbandit.structure.sites import Outcome, Trace
from probbandit.structure.tracing import Message


class MixturePart(Messenger):  # type: ignore[misc]
    """Within this, each of the named sites has one part of its mixture for its prior."""

    def __init__(self, part_of: Mapping[str, Callable[[dist.Distribution], dist.Distribution]]) -> None:
        super().__init__()
        self._part_of = part_of

    def process_message(self, site: Message) -> None:
        if site["type"] == "sample" and site["name"] in self._part_of:
            part, shape = self._part_of[site["name"]](unwrap(site["fn"])), site["fn"].shape()
            site["fn"] = part.expand(shape[: len(shape) - part.event_dim])


class NamedOutcomes(Messenger):  # type: ignore[misc]
    """Within this, one of the named sites is the reward and the rest are other outcomes.

    Masks become scales.
    """

    def __init__(
        self, names: Sequence[str], reward: str, is_missing: Mapping[str, Array], is_observed: bool
    ) -> None:
        super().__init__()
        self._names, self._reward, self._is_missing, self._is_observed = (
            names,
            reward,
            is_missing,
            is_observed,
        )
        self._n_categories = 0

    def process_message(self, site: Message) -> None:
        name, are_several = site.get("name") or "", len(self._names) > 1
        if site["type"] == "deterministic" and name == "reward_values" and are_several:
            raise ModelError(
                'Among several outcomes, a categorical one is 0, 1, 2 and so on, with no "reward_values".'
            )
        if site["type"] != "sample":
            return
        # NumPyro's `obs_mask` splits a site in two.
        if name.endswith("_unobserved") and name.removesuffix("_unobserved") in self._names:
            site["value"], site["stop"] = np.zeros(site["fn"].shape()), True
        name = name if name in self._names else name.removesuffix("_observed")
        if name not in self._names or (are_several and site["value"] is None):
            return
        shape, distribution = site["fn"].shape(), unwrap(site["fn"])
        while isinstance(distribution, dist.MaskedDistribution):
            scale = distribution._mask * (1.0 if site["scale"] is None else site["scale"])
            site["scale"], distribution = (
                namespace(scale).broadcast_to(scale, shape),
                unwrap(distribution.base_dist),
            )
        site["fn"] = distribution.expand(shape[: len(shape) - distribution.event_dim])
        if name == self._reward:
            site["observed"] = site["value"] if self._is_observed else None
            self._n_categories = are_several * Trace(reward=distribution).n_categories
        if are_several:
            is_missing, scale = (
                self._is_missing.get(name, False),
                1.0 if site["scale"] is None else site["scale"],
            )
            observed = namespace(is_missing, site["value"]).where(is_missing, np.nan, site["value"])
            site["outcome"] = {
                self._names.index(name): Outcome(
                    distribution, scale, observed, None if name == self._reward else name
                )
            }

    def __exit__(self, *failure: object) -> None:
        super().__exit__(*failure)
        if self._n_categories and not any(failure):
            deterministic("reward_values", np.arange(self._n_categories))


class OneUnit(Messenger):  # type: ignore[misc]
    """Within this, the reward is one trial that no mask hides, and there are no other outcomes or latents."""

    def __init__(self, latents: Collection[str], has_worth: bool) -> None:
        super().__init__()
        self._latents, self._has_worth = latents, has_worth
        self._worth: Array | None = None

    def process_message(self, site: Message) -> None:
        if site["type"] == "deterministic" and site["name"] == "expected_reward":
            self._worth, site["stop"] = site["value"], True
        elif site["type"] != "sample" or site["name"] in self._latents:
            return
        elif "observed" in site or (site["name"] == "reward" and "outcome" not in site):
            site.pop("outcome", None)
            site["scale"], distribution, shape = None, unwrap(site["fn"]), site["fn"].shape()
            if type(distribution) is dist.BinomialProbs:
                self._worth = (
                    jnp.broadcast_to(distribution.mean, shape) if self._worth is None else self._worth
                )
                site["fn"] = dist.Bernoulli(distribution.probs).expand(shape)
        else:
            feasible = site["fn"].support.feasible_like(np.zeros(site["fn"].shape()))
            site["value"], site["stop"] = feasible if site["value"] is None else site["value"], True

    def __exit__(self, *failure: object) -> None:
        super().__exit__(*failure)
        if self._has_worth and self._worth is not None and not any(failure):
            deterministic("expected_reward", self._worth)
