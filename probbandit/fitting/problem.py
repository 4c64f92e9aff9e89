"""A model and a log, reduced to functions of one unconstrained vector."""

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to

from probbandit.arrays import Array, namespace
from probbandit.checks import ModelError
from probbandit.families import Family, Rewards, Statistics
from probbandit.families.spread import total_variance
from probbandit.fitting.prior import Prior
from probbandit.logs import Arms, Log
from probbandit.structure import Declaration, declare, recognise

MAX_PARAMS = 1_000
_TYPICAL_FIRST = 100.0
"""Where fixed hyperparameters keep some moments from matching, those of the typical arm come first."""


class Problem:
    """Make and use it with JAX's double precision on."""

    def __init__(self, declaration: Declaration, log: Log, arms: Arms | None) -> None:
        if len(log.labels) < 2:
            raise ValueError(
                f"A prior says how arms differ, so it needs two or more. The log has {len(log.labels)}."
            )
        self.arms = arms
        sizes = np.bincount(log.experiment)
        model, n_arms = declaration.model, declaration.n_arms
        self._read_params(declaration)
        # A form that holds at arbitrary values holds wherever the fit goes; declared ones may be special.
        nudge = np.random.default_rng(0).uniform(0.05, 0.1, self.start.shape)
        nudged = Prior(model, self.params(self.start + nudge * np.where(self.start, self.start, 1)))
        self._conjugate = recognise(declare(nudged, n_arms))
        prior, values = self._conjugate.prior, self._conjugate.declaration.values
        self.by_arm = prior.differing_by_arm()
        self._position = np.zeros(1, int)
        if self.arms is not None:
            self.arms.indices(log)
            self._position = self.arms.locate(log) if self.by_arm else self._position
        elif self.by_arm:
            raise ModelError(
                f"The model's {self.by_arm[0]} differs by arm, so pass the labels in its order: "
                "fit_prior(model, log, arms=[...])."
            )
        elif sizes.min() < n_arms:
            _require_same_prior(prior, recognise(declare(nudged, int(sizes.min()))).prior)
        Rewards.checked(prior.support, values).check_rows(log.reward, log.describe_row)
        self.statistics = Statistics.of_rows(len(log.labels), log.arm, log.reward, values)
        if np.ptp(log.reward) == 0:
            raise ValueError(
                f"Every reward in the log is {log.reward[0]:g}, so there is no variation to fit."
            )
        self.unit = total_variance(self.statistics) ** 0.5
        self._base_measure = prior.log_base_measure(log.reward)
        self.linearised = jax.jit(
            lambda point: (self._coordinates_at(point), jax.jacfwd(self._coordinates_at)(point))
        )

    def _read_params(self, declaration: Declaration) -> None:
        params = declaration.table.params
        if not params:
            raise ModelError(
                "The model has no numpyro.param sites, so there is nothing to fit. Declare hyperparameters "
                "as params or, for a ready-made model, leave them out."
            )
        self._transforms = {name: biject_to(param.constraint) for name, param in params.items()}
        free = {
            name: self._transforms[name].inv(np.asarray(param.value, float)) for name, param in params.items()
        }
        for name, value in free.items():
            if not np.isfinite(value).all():
                raise ModelError(
                    f"The param {name!r} starts at {params[name].value}, outside its constraint."
                )
        start, self._unravel = ravel_pytree(free)
        self.start = np.array(start)
        if self.start.size > MAX_PARAMS:
            raise ModelError(
                f"The model has {self.start.size:,} values to fit, and the limit is {MAX_PARAMS:,}."
            )

    @property
    def n_priors(self) -> int:
        return len(self._position)

    def params(self, point: Array) -> dict[str, Array]:
        free = self._unravel(point)
        return {name: transform(free[name]) for name, transform in self._transforms.items()}

    def family(self, point: Array) -> Family:
        """The prior of each of the log's arms, or one that they all share."""
        params = self.params(point)
        if not isinstance(point, jax.core.Tracer):
            params = jax.tree.map(np.asarray, params)
        family: Family = jax.tree.map(
            lambda leaf: leaf[..., self._position], self._conjugate.prior_at(params)
        )
        return family

    def log_evidence(self, point: Array) -> float:
        return float(self.family(point).log_evidence(self.statistics).sum()) + self._base_measure

    def coordinates(self, family: Family) -> tuple[Array, Array]:
        """The family's coordinates as one vector, and how much each matters when matching moments."""
        typical, differences = family.coordinates(self.unit)
        n_priors = self.n_priors
        xp = namespace(*typical, *differences)
        vector = xp.concatenate([xp.broadcast_to(part, (n_priors,)) for part in typical + differences])
        return vector, np.repeat(
            [_TYPICAL_FIRST, 1.0], [len(typical) * n_priors, len(differences) * n_priors]
        )

    def _coordinates_at(self, point: Array) -> Array:
        return self.coordinates(self.family(point))[0]


def _require_same_prior(one: Family, other: Family) -> None:
    for name, value in one.hyperparameters().items():
        if not np.allclose(value[..., 0], other.hyperparameters()[name][..., 0], 1e-9, 0):
            raise ModelError(
                f"The model's {name} depends on n_arms, and the log's experiments differ in size. Make it "
                "independent of n_arms, or fit experiments of one size."
            )
