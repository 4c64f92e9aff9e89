"""Draws as ArviZ's data tree."""

import itertools
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import arviz_base
import numpy as np
import xarray

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.mcmc import SAMPLE_STATS, Fit
from probbandit.logs import Features, Rows
from probbandit.structure import BoundModel, Trace, sketch

_CHAINS_OF_EXACT_DRAWS = 4
"""They are independent, and ArviZ's diagnostics need more than one chain."""


def sites_of(trace: Trace, bound: BoundModel) -> dict[str, Array]:
    """The latents; and the deterministic sites and the arms' worth, unless those vary with a context."""
    sites = {name: trace.values[name] for name in trace.latents}
    if bound.is_contextual:
        return sites
    sites |= trace.deterministics
    return {**sites, "expected_reward" if "worth" in sites else "worth": trace.worth(bound.values)}


def data_tree(
    bound: BoundModel,
    labels: list[Hashable],
    draws: Mapping[str, Mapping[str, Array]],
    fit: Fit | None,
    rows: Rows | None,
    features: Features | None,
) -> xarray.DataTree:
    """`draws` is by group and name, with the draws last. `rows` have their rewards as observed."""
    arms, dims = _as_coordinate(labels), _dims(bound)
    names = _variable_names(dims)
    dims = {names[name]: [dim.replace("/", ".") for dim in own] for name, own in dims.items()}
    n_chains = _CHAINS_OF_EXACT_DRAWS if fit is None else fit.sample_stats.shape[1]
    groups = {
        group: {
            names.get(name, name): np.moveaxis(np.asarray(value), -1, 0).reshape(
                n_chains, -1, *value.shape[:-1]
            )
            for name, value in own.items()
        }
        for group, own in draws.items()
    }
    if fit is not None:
        n_draws = next(iter(groups["posterior"].values())).shape[1]
        groups["sample_stats"] = _thinned(np.asarray(fit.sample_stats[0]), n_draws)
    if rows is not None:
        values = bound.values
        if bound.reference.reward.support.is_discrete and (values is None or not (values % 1).any()):
            rows = replace(rows, reward=rows.reward.round().astype(int))
            # A vague model may draw counts that no integer holds.
            drawn = groups["posterior_predictive"]["reward"]
            groups["posterior_predictive"] = {"reward": drawn.clip(-1e18, 1e18).astype(int)}
        groups["observed_data"], dims["reward"] = {"reward": rows.reward}, ["row"]
        groups["constant_data"], dims["row_arm"] = {"row_arm": arms[rows.arm]}, ["row"]
    coords: dict[Any, Any] = {"arm": arms}
    if features is not None:
        coords["feature"] = list(features.names or range(features.size))
        if rows is not None:
            groups["constant_data"]["context"], dims["context"] = np.asarray(rows.context), ["row", "feature"]
    attrs = {"inference_library": "probbandit", "inference_library_version": version("probbandit")}
    dataset = partial(
        arviz_base.dict_to_dataset, coords=coords, dims=dims, attrs=attrs, check_conventions=False
    )
    sample_dims = {group: [] if group.endswith("_data") else ["chain", "draw"] for group in groups}
    datasets = {group: dataset(arrays, sample_dims=sample_dims[group]) for group, arrays in groups.items()}
    return xarray.DataTree.from_dict(datasets)


def _variable_names(dims: Mapping[str, list[str]]) -> dict[str, str]:
    """xarray drops a variable that is named as a dimension, and takes a slash for a step down the tree."""
    taken = {"chain", "draw", "row", "arm", "feature", "row_arm", "context", *itertools.chain(*dims.values())}
    names: dict[str, str] = {}
    for site in sorted(dims, key=lambda site: "/" in site or site in taken):
        name = site.replace("/", ".")
        while name in taken:
            name += "_"
        taken.add(names.setdefault(site, name))
    return names


def _thinned(stats: NumpyArray, n_draws: int) -> dict[str, NumpyArray]:
    """Thinning hides no divergence."""
    blocks = stats.reshape(len(stats), n_draws, -1, len(SAMPLE_STATS))
    named = dict(zip(SAMPLE_STATS, np.moveaxis(blocks[:, :, 0], -1, 0), strict=True))
    return named | {"diverging": np.any(blocks[..., 0], axis=-1), "n_steps": named["n_steps"].astype(int)}


def _as_coordinate(labels: list[Hashable]) -> NumpyArray:
    """Labels of one plain type as they are, and any others as text."""
    kinds = set(map(type, labels))
    if kinds in ({int}, {float}):
        return np.array(labels)
    texts = list(map(str, labels))
    return np.array(texts if len(set(texts)) == len(texts) else list(map(repr, labels)))


def _dims(bound: BoundModel) -> dict[Any, Any]:
    n_arms, n_features = bound.n_arms, bound.n_features
    shapes = _shapes(bound)
    dims = {name: [f"{name}_dim_{axis}" for axis in range(len(shape))] for name, shape in shapes.items()}
    kinds = [("arm", n_arms, (n_arms + 1, n_features)), ("feature", n_features, (n_arms, n_features + 1))]
    for kind, length, larger in kinds[: 1 + bound.is_contextual]:
        # An axis may have as many entries as there are arms by chance, which another number of arms shows up.
        others = {}
        with suppress(ModelError):
            others = _shapes(sketch(bound.model, *larger))
        for name, shape in shapes.items():
            for axis, size in enumerate(shape):
                is_free = kind not in dims[name] and dims[name][axis] != "arm"
                if is_free and size == length != others.get(name, [None] * len(shape))[axis]:
                    dims[name][axis] = kind
    return dims


def _shapes(bound: BoundModel) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for name, value in sites_of(bound.reference, bound).items()}
