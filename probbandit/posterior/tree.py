"""Draws as ArviZ's data tree."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import arviz_base
import numpy as np
import xarray

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.engines.sampling import SAMPLE_STATS, Fit
from probbandit.structure import Declaration, Run, sketch

_CHAINS_OF_EXACT_DRAWS = 4
"""They are independent, and ArviZ's diagnostics need more than one chain."""


def sites_of(run: Run, values: Array | None) -> dict[str, Array]:
    """The latents, the deterministic sites, and the arms' worth."""
    sites = {name: run.values[name] for name in run.latents} | run.deterministics
    return {**sites, "expected_reward" if "worth" in sites else "worth": run.worth(values)}


def data_tree(
    declaration: Declaration,
    labels: list[Any],
    draws: Mapping[str, Mapping[str, Array]],
    fit: Fit | None,
    rows: tuple[Array, Array] | None,
) -> xarray.DataTree:
    """`draws` is by group and name, with the draws last. `rows` are arms and their observed rewards."""
    n_chains = _CHAINS_OF_EXACT_DRAWS if fit is None else fit.sample_stats.shape[1]
    groups = {
        group: {
            name: np.moveaxis(value, -1, 0).reshape(n_chains, -1, *value.shape[:-1])
            for name, value in own.items()
        }
        for group, own in draws.items()
    }
    if fit is not None:
        n_draws = next(iter(groups["posterior"].values())).shape[1]
        groups["sample_stats"] = _thinned(fit.sample_stats[0], n_draws)
    arms, dims = _as_coordinate(labels), _dims(declaration)
    if rows is not None:
        groups["observed_data"], dims["reward"] = {"reward": rows[1]}, ["row"]
        groups["constant_data"], dims["row_arm"] = {"row_arm": arms[rows[0]]}, ["row"]
    attrs = {"inference_library": "probbandit", "inference_library_version": version("probbandit")}
    return xarray.DataTree.from_dict(
        {
            group: arviz_base.dict_to_dataset(
                arrays,
                coords={"arm": arms},
                dims=dims,
                attrs=attrs,
                sample_dims=[] if group.endswith("_data") else ["chain", "draw"],
                check_conventions=False,
            )
            for group, arrays in groups.items()
        }
    )


def _thinned(stats: Array, n_draws: int) -> dict[str, Array]:
    """Thinning hides no divergence."""
    blocks = stats.reshape(len(stats), n_draws, -1, len(SAMPLE_STATS))
    named = dict(zip(SAMPLE_STATS, np.moveaxis(blocks[:, :, 0], -1, 0), strict=True))
    return named | {"diverging": blocks[..., 0].any(axis=-1), "n_steps": named["n_steps"].astype(int)}


def _as_coordinate(labels: list[Any]) -> Array:
    """Labels of one plain type as they are, and any others as text."""
    kinds = set(map(type, labels))
    if kinds in ({int}, {float}):
        return np.array(labels)
    texts = list(map(str, labels))
    return np.array(texts if len(set(texts)) == len(texts) else list(map(repr, labels)))


def _dims(declaration: Declaration) -> dict[Any, Any]:
    n_arms = declaration.n_arms
    shapes = {
        name: np.shape(value) for name, value in sites_of(declaration.table, declaration.values).items()
    }
    # An axis may have as many entries as there are arms by chance, which another number of arms shows up.
    others = {}
    with suppress(ModelError):
        other = sketch(declaration.model, n_arms + 1)
        others = {name: np.shape(value) for name, value in sites_of(other.table, other.values).items()}
    dims = {}
    for name, shape in shapes.items():
        other_shape = others.get(name, [None] * len(shape))
        by_arm = [axis for axis, size in enumerate(shape) if size == n_arms != other_shape[axis]]
        dims[name] = ["arm" if [axis] == by_arm[:1] else f"{name}_dim_{axis}" for axis in range(len(shape))]
    return dims
