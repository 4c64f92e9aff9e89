"""A model with values for its hyperparameters, and what they mean."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpyro import handlers
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from probbandit import display, saving
from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.checks import suggestion
from probbandit.fitting.meaning import meaning
from probbandit.labels import all_in_order, by_label
from probbandit.logs import Encoding, Features
from probbandit.logs.features import size_of
from probbandit.models.ready_made import ReadyMade
from probbandit.structure import (
    Model,
    WithInputs,
    encoding_for,
)
from probbandit.structure.identity import Size, check_values, describe_model, restore_model
lazy from probbandit import plots
lazy from probbandit.fitting.shrinkage import shrinkage

FORMAT = saving.Format("prior", version=2)


class Prior:
    """A model whose `numpyro.param` sites have been given values. It is itself a NumPyro model.

    `fit_prior`, `match_moments` and `Prior.load` make one. To set the values yourself, give the first two
    arguments. The others record how a fit found them.

    Parameters
    ----------
    model
        A model with params, or a prior whose other values are to be kept.
    params
        The values by site name. One that differs by arm may be a mapping from labels.
    errors
        For each param, its standard error and the ends of its interval, stacked on a first axis.
    log_evidence, method, approximation, arms, n_arms, features
        The attributes of those names.
    encoding, axes
        For the library's use: how a fit coded the inputs, and which category sizes each axis of a param.

    Attributes
    ----------
    model
        The function that declares the sites.
    log_evidence
        The log marginal likelihood of the log that it was fitted to, if that is known.
    method
        How the values were found: `"marginal"`, `"moments"`, `"matched moments"` or `"given"`.
    approximation
        How the fit integrated the latents out, or None if it was in closed form.
    arms
        The labels that values which differ by arm belong to, if the fit was given any.
    n_arms
        A number of arms that suits the model, with which it is called to describe it.
    features
        The names of a contextual model's features, in order, or their number.

    Examples
    --------
    >>> import probbandit as pb
    >>> prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
    >>> prior
    <Prior beta_bernoulli(alpha=2, beta=6); given>
    >>> pb.Bandit(prior, ["a", "b"]).summary()["mean"].tolist()
    [0.25, 0.25]
    """

    def __init__(
        self,
        model: Model,
        params: Mapping[str, object],
        *,
        errors: Mapping[str, Array] | None = None,
        log_evidence: float | None = None,
        method: str = "given",
        approximation: str | None = None,
        arms: list[Hashable] | None = None,
        n_arms: int | None = None,
        features: list[str] | int | None = None,
        encoding: Encoding | None = None,
        axes: Mapping[str, list[str | None]] | None = None,
    ) -> None:
        if features is not None:
            encoding = Encoding(Features.of(features))
        self._encoding: Encoding = encoding or encoding_of(model)
        """It has the levels only of categories that size a param."""
        self._axes: Mapping[str, list[str | None]] = axes or getattr(model, "_axes", {})
        """Of each param that has a value for each level, the category along each axis."""
        if isinstance(model, Prior):
            params, model = {**model.params, **model._labelled, **params}, model.model
        self._labelled: dict[str, dict[Hashable, object]] = {
            name: found for name, value in params.items() if (found := by_label(name, value)) is not None
        }
        order = arms or next(map(list, self._labelled.values()), None)
        if order and self._labelled:
            self._labelled = all_in_order(self._labelled, order)
            params = {**params, **{name: list(found.values()) for name, found in self._labelled.items()}}
        model = model.for_arms(order) if order and isinstance(model, ReadyMade) else model
        self.model: Model = model
        self.__wrapped__ = model  # So that it has the model's signature.
        self.features = self._encoding.features and self._encoding.features.public
        self._params = {name: np.array(value, float) for name, value in params.items()}
        self._errors = {name: np.array(value, float) for name, value in (errors or {}).items()}
        self.log_evidence = log_evidence
        self.method = method
        self.approximation = approximation
        self.arms = arms
        self.n_arms = len(labels) if (labels := arms_of(self)) else n_arms or 2

    @property
    def params(self) -> dict[str, Numbers]:
        """The values by site name, as floats or NumPy arrays."""
        return {name: value.copy() if value.ndim else float(value) for name, value in self._params.items()}

    @property
    def is_ready_made(self) -> bool:
        """Whether its model is one of `pb.models`."""
        return bool(getattr(self.model, "is_ready_made", False))

    def __call__(self, *args: object, **kwargs: object) -> object:
        with handlers.substitute(data=self.params):
            return self.model(*args, **kwargs)

    def replace(self, **values: Any) -> Prior:
        """A copy with some of the values changed. It has no standard errors or log evidence.

        Parameters
        ----------
        **values
            By site name. One number fills a param that is an array.

        Examples
        --------
        >>> import probbandit as pb
        >>> prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
        >>> prior.replace(beta=18).params
        {'alpha': 2.0, 'beta': 18.0}
        """
        for name, value in values.items():
            if name not in self._params:
                raise ValueError(f"The prior has no param {name!r}. {suggestion(name, self._params)}")
            if by_label(name, value) is None and np.ndim(value) == 0:
                values[name] = np.full(self._params[name].shape, value)
        changed = Prior(self, values, arms=self.arms, n_arms=self.n_arms)
        for name, value in values.items():
            if not np.isfinite(changed._params[name]).all():
                raise ValueError(f"{name} must be finite, not {value!r}.")
        if given := {name: changed._params[name] for name in values}:
            check_values(
                specimen(self, changed.n_arms, self._encoding),
                call_size(changed.n_arms, self._encoding),
                given,
            )
        return changed

    def summary(self) -> pd.DataFrame:
        """Each param's `estimate`, its `se` and a 90% interval; and then what they mean.

        The "typical reward" is the mean of an arm's mean, and the "spread between arms" is its standard
        deviation within one experiment. The "noise of a reward" is its deviation about its arm's mean.
        The prior counts for as much as an arm's first "worth in rewards". A prior with inputs or a context
        has no such rows.

        Returns
        -------
        pandas.DataFrame
            With the columns `estimate`, `se`, `lower` and `upper`. The last three are NaN for a value that
            was not estimated.

        Examples
        --------
        >>> import probbandit as pb
        >>> prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
        >>> prior.summary()["estimate"][["typical reward", "worth in rewards"]].round(2).tolist()
        [0.25, 8.0]
        """
        rows = {}
        for name, value in self._params.items():
            errors = self._errors.get(name, np.full((3, *value.shape), np.nan))
            for index in np.ndindex(value.shape):
                axes = zip(self._axes.get(name, [None] * value.ndim), index, strict=True)
                place = ", ".join(
                    str(at if own is None else self._encoding.levels[own][at]) for own, at in axes
                )
                rows[name + f"[{place}]" * bool(index)] = [value[index], *errors[:, *index]]
        has_meaning = self.features is None and is_plain(self, self.n_arms)
        for name, number in (meaning(self, self.n_arms) if has_meaning else {}).items():
            rows[name] = [number, np.nan, np.nan, np.nan]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se", "lower", "upper"])

    def shrinkage(self, log: object, *, arm_features: object = None) -> pd.DataFrame:
        """For each arm of a log: its rewards `n`, their `raw` mean, and its `posterior` mean.

        With inputs or a context, both means are over the arm's own rows. With several outcomes, the
        index starts with the `outcome`: each of them if they share no latent, and otherwise the first.

        Parameters
        ----------
        log
            A `Log`, or a source with the default column names.
        arm_features
            As for `Bandit`, for arms whose features the prior does not have.

        Examples
        --------
        >>> import probbandit as pb
        >>> prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
        >>> log = {"arm": ["a", "b"], "successes": [2, 46], "trials": [2, 92]}
        >>> prior.shrinkage(log)["posterior"].round(2).to_dict()
        {'a': 0.4, 'b': 0.48}
        """
        return shrinkage(self, log, arm_features)

    def plot(self, log: object, ax: Axes | None = None) -> Axes:
        """The raw means of a log's arms against their posterior means, for the first of any outcomes.

        Parameters
        ----------
        log
            As for `shrinkage`.
        ax
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import probbandit as pb
        >>> from matplotlib.figure import Figure
        >>> prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
        >>> log = {"arm": ["a", "b"], "successes": [2, 46], "trials": [2, 92]}
        >>> ax = prior.plot(log, Figure().subplots())
        """
        table = self.shrinkage(log)
        return plots.shrinkage(
            table.loc[[table.index[0][0]]] if "outcome" in table.index.names else table, ax=ax
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. The file is replaced whole or not at all.

        Parameters
        ----------
        path
            The file. It holds no code, so `load` needs a custom model again.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     pb.Prior(pb.models.gamma_poisson(), {"shape": 3, "rate": 2}).save(f"{folder}/prior.json")
        """
        model = describe_model(
            specimen(self.model, self.n_arms, self._encoding),
            call_size(self.n_arms, self._encoding),
            self._params,
        )
        saving.write_whole(path, FORMAT.encode({**self.to_data(), "model": model}))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Model | None = None, *, carry_over: bool = False
    ) -> Prior:
        """Read what `save` wrote. No code is run from the file.

        Parameters
        ----------
        path
            The file.
        model
            The model, unless it is a ready-made one.
        carry_over
            Give the saved values to `model` even though it is not the one that was saved.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     pb.Prior(pb.models.gamma_poisson(), {"shape": 3, "rate": 2}).save(f"{folder}/prior.json")
        ...     pb.Prior.load(f"{folder}/prior.json").params
        {'shape': 3.0, 'rate': 2.0}
        """
        with FORMAT.decode(path, saving.KnownFiles().read(path)) as data:
            model = model.model if isinstance(model, Prior) else model
            prior = cls.from_data(
                data,
                restored(
                    data["model"], model, data["n_arms"], _saved_encoding(data), data["params"], carry_over
                ),
            )
        # Errors and evidence belong to the model that was fitted.
        return prior.replace() if carry_over else prior

    def to_data(self) -> dict[str, Any]:
        """All but the model, for JSON, which has inf and NaN only as text."""
        return {
            "params": {name: value.tolist() for name, value in self._params.items()},
            "errors": {
                name: np.where(np.isfinite(value), value, value.astype(str).astype(object)).tolist()
                for name, value in self._errors.items()
            },
            "log_evidence": self.log_evidence,
            "method": self.method,
            "approximation": self.approximation,
            "arms": (arms := arms_of(self)) and list(map(saving.encode_label, arms)),
            "n_arms": self.n_arms,
            **({} if self._encoding.features is None else {"features": self._encoding.features.to_data()}),
            **({} if self._encoding.is_plain else {"encoding": self._encoding.to_data(), "axes": self._axes}),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], model: Model) -> Prior:
        """Undo `to_data`. Unlike `load`, it does not check that the model is the same.

        Parameters
        ----------
        data
            What `to_data` gave.
        model
            The function that declares the sites.
        """
        arms = None if data["arms"] is None else list(map(saving.decode_label, data["arms"]))
        facts = {key: data[key] for key in ("errors", "log_evidence", "method", "approximation", "n_arms")}
        return cls(
            model, data["params"], arms=arms, encoding=_saved_encoding(data), axes=data.get("axes"), **facts
        )

    def __repr__(self) -> str:
        def brief(value: NumpyArray) -> str:
            text = np.array2string(value, separator=", ", threshold=8, formatter={"all": "{:.5g}".format})
            return " ".join(text.split())

        values = ", ".join(f"{name}={brief(value)}" for name, value in self._params.items())
        how = self.method + (f", by {self.approximation}" if self.approximation else "")
        evidence = "" if self.log_evidence is None else f"; log evidence {self.log_evidence:,.2f}"
        return f"<Prior {getattr(self.model, '__name__', 'model')}({values}); {how}{evidence}>"

    def _repr_html_(self) -> str:
        return display.as_html(repr(self)[1:-1], self.summary())


def unwrapped(model: Model) -> tuple[Model, dict[str, Numbers]]:
    """The function that declares the sites, and the values that its params have been given."""
    return (model.model, model.params) if isinstance(model, Prior) else (model, {})


def arms_of(model: Model | None) -> list[Hashable] | None:
    """The labels in the order of its values, if it knows them."""
    if isinstance(model, Prior):
        return model.arms or next(map(list, model._labelled.values()), None) or arms_of(model.model)
    return model.arms if isinstance(model, ReadyMade) else None


def specimen(model: Model, n_arms: int, known: Encoding, *, is_declared: bool = False) -> Model:
    """As `applied`, on made-up inputs, so that it is the same whatever it has learnt from."""
    encoding = known if is_declared else encoding_for(model, n_arms, known, is_strict=False)
    levels = {each.name: () for each in encoding.inputs if each.is_optional} | dict(encoding.levels)
    encoding = replace(encoding, levels=levels, sizes={})
    return model if encoding.is_plain else WithInputs(model, encoding)


def is_plain(model: Model, n_arms: int) -> bool:
    """Whether it can be called with no inputs."""
    return encoding_for(model, n_arms, encoding_of(model), is_strict=False).is_plain


def restored(
    saved: Mapping[str, Any],
    model: Model | None,
    n_arms: int,
    known: Encoding,
    params: Mapping[str, Any],
    carry_over: bool,
) -> Model:
    """The model to use with what was saved, which must be the same one unless `carry_over`."""
    fitted = {name: np.array(value, float) for name, value in params.items()}
    example = partial(specimen, n_arms=n_arms, known=known)
    return restore_model(saved, model, example, call_size(n_arms, known), fitted, carry_over)


def encoding_of(model: Model | None) -> Encoding:
    """What it was fitted to."""
    return model._encoding if isinstance(model, Prior) else Encoding()


def _saved_encoding(data: Mapping[str, Any]) -> Encoding:
    """Format 1 has only the features' names or their number."""
    saved = data.get("features")
    features = (
        None
        if saved is None
        else Features.from_data(saved)
        if isinstance(saved, dict)
        else Features.of(saved)
    )
    return Encoding.from_data(data.get("encoding"), features)


def call_size(n_arms: int, encoding: Encoding) -> Size:
    return n_arms, size_of(encoding.features)
