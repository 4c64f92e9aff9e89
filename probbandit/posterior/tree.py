"""Draws as ArviZ's data tree."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import arviz_base
import numpy as np
import xarray

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.mcmc import SAMPLE_STATS, Fit
from probbandit.logs import Encoding, Rows
from probbandit.logs.features import size_of
from probbandit.logs.levels import in_order, recoded
from probbandit.structure import BoundModel, Trace, WithInputs, sketch
from probbandit.structure.jaxprs import Jaxpr

_CHAINS_OF_EXACT_DRAWS = 4
"""They are independent, and ArviZ's diagnostics need more than one chain."""


@dataclass(frozen=True)
class Pointwise:
    """One outcome, in the rows where no mask hides it."""

    rows: NumpyArray
    observed: NumpyArray
    log_likelihood: NumpyArray
    replicates: NumpyArray
    is_whole: bool


def sites_of(trace: Trace, bound: BoundModel) -> dict[str, Array]:
    """The latents, the deterministic sites and the arms' worth."""
    sites = {name: trace.values[name] for name in trace.latents} | trace.deterministics
    return {**sites, "expected_reward" if "worth" in sites else "worth": trace.worth(bound.values)}


def exported_sites(bound: BoundModel) -> list[str]:
    """Those that do not vary with a context."""
    *names, worth = sites_of(bound.reference, bound)
    if not bound.is_contextual:
        return [*names, worth]
    traced = Jaxpr.of(
        lambda context: [*sites_of(bound.trace(bound.point, context=context), bound).values()], bound.context
    )
    return [name for at, name in enumerate(names) if not any(traced.inputs_of(at))] + [worth] * (
        not bound.encoding.needs_context
    )


def data_tree(
    bound: BoundModel,
    encoding: Encoding,
    labels: list[Hashable],
    draws: Mapping[str, Mapping[str, Array]],
    fit: Fit | None,
    rows: Rows | None,
    outcomes: Mapping[str, Pointwise],
) -> xarray.DataTree:
    """`draws` is by group and name, with the draws last."""
    coords: dict[Any, Any] = {"arm": _as_coordinate(labels)}
    coords |= {name: _as_coordinate(in_order(own)) for name, own in encoding.levels.items() if own}
    coords |= {"feature": list(encoding.features.labels)} if encoding.features else {}
    dims, kept = _dims(bound, encoding, list(draws["posterior"]))
    names = _variable_names(dims, [*coords, *outcomes])
    dims = {names[name]: [dim.replace("/", ".") for dim in own] for name, own in dims.items()}
    n_chains = _CHAINS_OF_EXACT_DRAWS if fit is None else fit.sample_stats.shape[1]

    def by_chain(value: Array) -> NumpyArray:
        return np.moveaxis(np.asarray(value), -1, 0).reshape(
            n_chains, value.shape[-1] // n_chains, *value.shape[:-1]
        )

    groups = {
        group: {names[name]: by_chain(np.asarray(value)[np.ix_(*kept[name])]) for name, value in own.items()}
        for group, own in draws.items()
    }
    if fit is not None:
        n_draws = next(iter(groups["posterior"].values())).shape[1]
        groups["sample_stats"] = _thinned(np.asarray(fit.sample_stats[0]), n_draws)
    if rows is not None:
        groups |= {group: {} for group in ("log_likelihood", "posterior_predictive", "observed_data")}
        groups["constant_data"] = _constants(encoding, rows, coords)
        dims |= {name: ["row", "feature"][: own.ndim] for name, own in groups["constant_data"].items()}
    for name, own in outcomes.items():
        dims[name] = ["row" if rows is not None and len(own.rows) == len(rows.arm) else f"{name}_row"]
        coords[dims[name][0]], groups["log_likelihood"][name] = own.rows, by_chain(own.log_likelihood)
        groups["observed_data"][name] = own.observed.round().astype(int) if own.is_whole else own.observed
        # A vague model may draw counts that no integer holds.
        groups["posterior_predictive"][name] = by_chain(
            own.replicates.clip(-1e18, 1e18).astype(int) if own.is_whole else own.replicates
        )
    attrs = {"inference_library": "probbandit", "inference_library_version": version("probbandit")}
    dataset = partial(
        arviz_base.dict_to_dataset, coords=coords, dims=dims, attrs=attrs, check_conventions=False
    )
    sample_dims = {group: [] if group.endswith("_data") else ["chain", "draw"] for group in groups}
    datasets = {group: dataset(arrays, sample_dims=sample_dims[group]) for group, arrays in groups.items()}
    return xarray.DataTree.from_dict(datasets)


def _constants(encoding: Encoding, rows: Rows, coords: Mapping[str, Any]) -> dict[str, NumpyArray]:
    constants, context = {"row_arm": coords["arm"][rows.arm]}, np.asarray(rows.context)
    for name in encoding.names():
        column, levels = context[:, encoding.place_of(name)], encoding.levels.get(name)
        constants[f"row_{name}"] = (
            column if levels is None else coords[name][recoded(column, levels, in_order(levels))]
        )
    if encoding.features:
        constants["context"] = context[:, len(encoding.columns) :][:, : len(coords["feature"])]
    return constants


def _variable_names(dims: Mapping[str, list[str]], others: list[str]) -> dict[str, str]:
    """xarray drops a variable that is named as a dimension, and takes a slash for a step down the tree."""
    taken = {
        "chain",
        "draw",
        "row",
        "arm",
        "feature",
        "row_arm",
        "context",
        *others,
        *itertools.chain(*dims.values()),
    }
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


def _as_coordinate(labels: Sequence[Hashable]) -> NumpyArray:
    """Labels of one plain type as they are, and any others as text."""
    kinds = set(map(type, labels))
    if kinds in ({int}, {float}):
        return np.array(labels)
    texts = list(map(str, labels))
    return np.array(texts if len(set(texts)) == len(texts) else list(map(repr, labels)))


def _dims(
    bound: BoundModel, encoding: Encoding, sites: list[str]
) -> tuple[dict[Any, Any], dict[str, list[NumpyArray]]]:
    """For each site, the names of its axes; and along each the entries that are not spare, in order."""
    shapes = {name: shape for name, shape in _shapes(bound).items() if name in sites}
    dims = {name: [f"{name}_dim_{axis}" for axis in range(len(shape))] for name, shape in shapes.items()}
    kept = {name: list(map(np.arange, shape)) for name, shape in shapes.items()}
    for kind, length, used, larger in _with_one_more(bound, encoding):
        # An axis may have as many entries as there are arms by chance, which another number of arms shows up.
        others = {}
        with suppress(ModelError):
            others = _shapes(larger())
        for name, shape in shapes.items():
            for axis, (size, other) in enumerate(
                zip(shape, others.get(name, [None] * len(shape)), strict=True)
            ):
                is_free = kind not in dims[name] and dims[name][axis] == f"{name}_dim_{axis}"
                if is_free and size == length != other:
                    dims[name][axis], kept[name][axis] = kind, used
                elif other == size + 1:
                    kept[name][axis] = np.arange(size - length + len(used))
    return dims, kept


def _with_one_more(
    bound: BoundModel, encoding: Encoding
) -> Iterator[tuple[str, int, NumpyArray, Callable[[], BoundModel]]]:
    """For the arms, the features and each category: its name, its length, its entries, and a longer model."""
    model, n_arms, features = bound.model, bound.n_arms, encoding.features

    def longer(n_arms: int = n_arms, **changes: Any) -> BoundModel:
        own = replace(encoding, **changes)
        return sketch(
            WithInputs(model.model, own) if isinstance(model, WithInputs) else model,
            n_arms,
            size_of(own.features),
        )

    yield "arm", n_arms, np.arange(n_arms), partial(longer, n_arms + 1)
    if features:
        yield (
            "feature",
            features.size,
            np.arange(len(features.labels)),
            partial(longer, features=replace(features, size=features.size + 1)),
        )
    for name, levels in encoding.levels.items():
        if levels:
            size, order = encoding.size(name), recoded(np.arange(len(levels)), in_order(levels), levels)
            yield name, size, order, partial(longer, sizes={**encoding.sizes, name: size + 1})


def _shapes(bound: BoundModel) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for name, value in sites_of(bound.reference, bound).items()}
