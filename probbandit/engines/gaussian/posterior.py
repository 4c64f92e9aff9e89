"""The arms' worth under a mixture of Gaussians, or under draws that have been corrected."""

from functools import cached_property

import numpy as np
import scipy.special

from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.gaussian.check import Particles
from probbandit.engines.gaussian.mixture import Loadings, Mixture
from probbandit.engines.gaussian.newton import taken
from probbandit.engines.posterior import DRAWS_FOR_A_BOUND, IndependentNormals, Posterior, bound_of
from probbandit.engines.unshared import own_variance
from probbandit.structure.predictors import Predictors
from probbandit.variates import NumpyVariates, Variates

_VALUES_AT_ONCE = 4_000_000


class GaussianPosterior(Posterior):
    """Its columns are the runs or, if there is one run, any number of decisions or contexts."""

    def __init__(
        self, mixture: Mixture, context: NumpyArray | None, count: Array, arms: Array | None = None
    ) -> None:
        """`count` is the rewards as arms by runs, and `arms` those that it draws, if not all."""
        self._mixture, self._context, self._count, self._arms = mixture, context, count, arms
        self._n_columns = max(mixture.n_runs, 1 if context is None else len(context))

    def among(self, arms: Array) -> Posterior:
        return GaussianPosterior(self._mixture, self._context, self._count, arms)

    def draw(self, random: Variates) -> Array:
        assert isinstance(random, NumpyVariates)
        mixture, generator, n_draws = self._mixture, random.generator, random.shape[1]
        worth = mixture.model.worth
        if n_draws == 1 and self._arms is None:
            with np.errstate(all="ignore"):
                if (found := mixture.draw_one(self._context, generator)) is not None:
                    return found[:, None]
        if self._n_columns == 1:
            inputs = draws_from(self._of_worth, mixture, n_draws, generator)
        elif mixture.n_nodes == 1:
            inputs = [own[..., 0] for own in self._of_worth.draw(1, generator)]
        else:
            problem = mixture.nodes(np.arange(n_draws) % mixture.n_runs, generator)
            inputs = [own[..., 0] for own in self._loadings(worth, problem, self._rows).draw(1, generator)]
        return _as_worth(worth, inputs, random.shape)

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        assert isinstance(random, NumpyVariates)
        mixture, (n_arms, n_columns) = self._mixture, random.shape
        if self._n_columns == 1:
            return self.draw(random.resized((n_arms, n_columns * n_draws))).reshape(n_arms, n_columns, -1)
        loadings, parts = self._of_worth.narrowed(), []
        size = max(_VALUES_AT_ONCE // (n_draws * (loadings.own[0].size + loadings.shared[0].size)), 1)
        for columns in np.split(np.arange(n_columns), range(size, n_columns, size)):
            column = columns.repeat(n_draws)
            node = mixture.nodes(column % mixture.n_runs, random.generator) % mixture.n_nodes
            inputs = taken(loadings, column * mixture.n_nodes + node).draw(1, random.generator)
            parts.append(_as_worth(mixture.model.worth, inputs, (n_arms, len(column), 1)))
        return np.hstack(parts).reshape(n_arms, n_columns, n_draws)

    def bound(self, z: Numbers, random: Variates) -> Array:
        assert isinstance(random, NumpyVariates)
        worth, (n_arms, n_draws) = self._mixture.model.worth, random.shape
        if self._n_columns == 1 < n_draws:
            draws = self.draw(random.resized((n_arms, n_draws * DRAWS_FOR_A_BOUND)))
            return bound_of(draws.reshape(n_arms, n_draws, -1), z)
        inputs, shape = self._at_every_node(self._of_worth, random.generator)
        mean, variance = self._moments_of(_as_worth(worth, inputs, shape))
        return mean + z * np.sqrt(variance)

    @cached_property
    def weight(self) -> Array:
        model, prior_as_one = self._mixture.model, self._count + 1
        if not model.has_moments:
            return prior_as_one
        inputs, shape = self._at_every_node(self._every_node(model.moments), np.random.default_rng(0))
        with np.errstate(all="ignore"):
            mean, noise = (np.broadcast_to(own(*inputs), shape) for own in model.moments.expressions[:2])
            weight = self._moments_of(noise)[0] / self._moments_of(mean)[1]
        return np.where((weight > 0) & (weight < np.inf), weight, prior_as_one)

    def unshared(self, count: Array, random: Variates) -> Posterior:
        """Exactly and on the predictor's scale, if worth rises with one."""
        if (found := self._predictor) is None:
            return super().unshared(count, random)
        return IndependentNormals(*found, count)

    @cached_property
    def _predictor(self) -> tuple[NumpyArray, Array] | None:
        """Its mean and its `own_variance`, as arms by columns."""
        mixture = self._mixture
        if mixture.n_runs == 1 and (found := mixture.live_loadings(self._context)) is not None:
            own, shared = (each.transpose(1, 2, 0, 3) for each in found[:2])
            are_apart = found[2]
        elif mixture.model.worth.rises_with_predictor:
            loadings = self._of_worth
            are_apart = bool(np.diff(np.sort(loadings.block)).all())
            if not are_apart and np.ptp(loadings.block, axis=1).any():
                return None
            shape = len(self._count), self._n_columns, mixture.n_nodes
            own, shared = (
                each[:, :, 0].swapaxes(0, 1).reshape(*shape, each.shape[-1])
                for each in (loadings.own, loadings.shared)
            )
        else:
            return None
        # These are arms by columns by nodes by variates.
        shares, mean = mixture.shares, np.vecdot(shared[..., -1], mixture.shares)
        if not np.isfinite(mean).all():
            return None
        parts = [shared[..., :-1]] if are_apart else [shared[..., :-1], own]
        if mixture.n_nodes > 1:
            parts.append(shared[..., -1:] - mean[..., None, None])
        common = np.concatenate(parts, axis=-1) * np.sqrt(shares)[..., None]
        variance = np.vecdot(np.vecdot(own, own), shares) if are_apart else np.zeros(mean.shape)
        return mean, own_variance(common.reshape(*mean.shape, common[0, 0].size), variance)

    def moments(self) -> tuple[Array, Array] | None:
        if (at_nodes := self._normals) is None:
            return None
        (mean, sd), shares = at_nodes, self._mixture.shares[0]
        return shares @ mean, np.sqrt(shares @ (sd**2 + (mean - shares @ mean) ** 2))

    def quantile(self, level: Numbers) -> Array | None:
        if self._mixture.n_nodes > 1 or (at_nodes := self._normals) is None:
            return None
        return np.asarray(at_nodes[0][0] + at_nodes[1][0] * scipy.special.ndtri(level))

    @cached_property
    def _normals(self) -> tuple[NumpyArray, NumpyArray] | None:
        """Means and deviations as nodes by arms, if worth is a predictor itself."""
        worth = self._mixture.model.worth
        if self._n_columns > 1 or worth.n_predictors != 1 or worth.expressions[0].steps:
            return None
        mean, sd = self._of_worth.moments()
        if not np.isfinite(mean).all():
            return None
        return mean[..., 0], sd[..., 0]

    @cached_property
    def _rows(self) -> NumpyArray:
        return self._mixture.model.before_rewards(self._context)[:, None]

    def _loadings(self, predictors: Predictors, problem: NumpyArray, rows: NumpyArray) -> Loadings:
        arms = np.arange(len(self._count)) if self._arms is None else np.asarray(self._arms)
        return self._mixture.loadings(predictors, problem, arms, rows)

    def _every_node(self, predictors: Predictors) -> Loadings:
        """Node after node of each column."""
        n_runs, n_nodes = self._mixture.shares.shape
        rows = self._rows.repeat(n_nodes, axis=0) if len(self._rows) > 1 else self._rows
        found = self._loadings(predictors, np.arange(self._n_columns * n_nodes) % (n_runs * n_nodes), rows)
        return found.narrowed() if self._n_columns == 1 else found

    @cached_property
    def _of_worth(self) -> Loadings:
        return self._every_node(self._mixture.model.worth)

    def _at_every_node(
        self, loadings: Loadings, generator: np.random.Generator
    ) -> tuple[list[NumpyArray], tuple[int, ...]]:
        n_draws = max(DRAWS_FOR_A_BOUND // self._mixture.n_nodes, 8)
        return loadings.draw(n_draws, generator), (*loadings.block.T.shape, n_draws)

    def _moments_of(self, draws: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Arms by columns, from `_at_every_node`."""
        shares = self._mixture.shares
        draws = draws.reshape(len(draws), self._n_columns, shares.shape[1], -1)
        mean = np.vecdot(draws.mean(axis=-1), shares)
        return mean, np.vecdot(((draws - mean[..., None, None]) ** 2).mean(axis=-1), shares)


class CorrectedPosterior(Posterior):
    """At one context."""

    draws_are_exact = False

    def __init__(self, mixture: Mixture, particles: Particles, context: NumpyArray | None) -> None:
        model = mixture.model
        arms, rows = np.arange(model.bound.n_arms), model.before_rewards(context)
        inputs = at_particles(mixture, particles, model.worth, arms, rows)
        self._draws = _as_worth(model.worth, inputs, (len(arms), len(particles.node)))

    def draw(self, random: Variates) -> Array:
        assert isinstance(random, NumpyVariates)
        return self._draws[:, random.generator.integers(self._draws.shape[1], size=random.shape[1])]

    def own_draws(self) -> Array:
        return np.array(self._draws.T)


def draws_from(
    loadings: Loadings, mixture: Mixture, n_draws: int, generator: np.random.Generator
) -> list[NumpyArray]:
    """What an expression takes, each as rows by draws, from the loadings at every node of one run."""
    if mixture.n_nodes == 1:
        return [own[:, 0] for own in loadings.draw(n_draws, generator)]
    node = mixture.nodes(np.zeros(n_draws, int), generator)
    size = max(_VALUES_AT_ONCE // (loadings.own[0].size + loadings.shared[0].size + 1), 1)
    parts = [taken(loadings, own).draw(1, generator) for own in np.split(node, range(size, n_draws, size))]
    return [np.hstack(own)[..., 0] for own in zip(*parts, strict=True)]


@np.errstate(all="ignore")
def at_particles(
    mixture: Mixture, particles: Particles, predictors: Predictors, arm: NumpyArray, rows: NumpyArray
) -> list[NumpyArray]:
    """As `draws_from`, for some rows and their arms."""
    blocks, (nodes, first) = mixture.model.blocks, np.unique(particles.node, return_index=True)
    table = predictors.table(blocks, mixture.position[0, nodes], arm[None], rows[None], False)
    drawn = []
    for local, block, start, end in zip(
        table.local[..., 0, :], table.block, first, [*first[1:], None], strict=True
    ):
        of_own = local[..., : blocks.n_own] @ particles.own[..., start:end][block]
        drawn.append(of_own + local[..., blocks.n_own :] @ particles.shared[:, start:end])
    knowns = table.knowns[nodes.searchsorted(particles.node), :, 0]
    return [*np.concatenate(drawn, axis=-1).swapaxes(0, 1), *knowns.T]


def _as_worth(worth: Predictors, inputs: list[NumpyArray], shape: tuple[int, ...]) -> NumpyArray:
    with np.errstate(all="ignore"):
        found = worth.expressions[0](*inputs)
        found = found if np.shape(found) == shape else np.broadcast_to(found, shape)
        is_finite = abs(np.add.reduce(found, None)) < np.inf
    if not is_finite and np.isnan(found).any():
        raise ModelError("The model gives an arm a worth of NaN at this context.")
    # A vague prior overflows in some draws, and one arm may be ruled out on purpose.
    if not is_finite and np.isinf(found).all() and not all(np.isfinite(own).all() for own in inputs):
        raise ModelError("The model gives every arm an infinite worth at this context.")
    return found
