"""A model with values for its hyperparameters, and what they mean."""

import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpyro import handlers

from probbandit import display, saving
from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.checks import ModelError, suggestion
from probbandit.fitting.closed_form import closed_form
from probbandit.fitting.integrated import Evidence
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import conjugate_terms, general_terms
from probbandit.labels import all_in_order, by_label
from probbandit.logs import Features, as_log
from probbandit.models.ready_made import ReadyMade
from probbandit.posterior.tails import sample_moments
from probbandit.structure import (
    BoundModel,
    Model,
    NotConjugate,
    bind,
    implied_variance,
    map_prior,
    recognise,
    sketch,
)
from probbandit.structure.identity import Size, check_values, describe_model, restore_model

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

FORMAT = saving.Format("prior", version=1)
_CELLS = 400_000


class Prior:
    """A model whose `numpyro.param` sites have been given values. It is itself a NumPyro model.

    Attributes:
        model: The function that declares the sites.
        log_evidence: The log marginal likelihood of the log that it was fitted to, if that is known.
        method: How the values were found: "marginal", "moments", "matched moments" or "given".
        approximation: How the fit integrated the latents out, or None if it was in closed form.
        arms: The labels that values which differ by arm belong to, if the fit was given any.
        n_arms: A number of arms that suits the model, with which it is called to describe it.
        features: The names of a contextual model's features, in order, or their number.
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
    ) -> None:
        if isinstance(model, Prior):
            features = model.features if features is None else features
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
        self.features: list[str] | int | None = features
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
        return bool(getattr(self.model, "is_ready_made", False))

    def __call__(self, *args: object, **kwargs: object) -> object:
        with handlers.substitute(data=self.params):
            return self.model(*args, **kwargs)

    def replace(self, **values: Any) -> "Prior":
        """A copy with some of the values changed."""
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
            check_values(self, _size(changed.n_arms, self.features), given)
        return changed

    def summary(self) -> "pd.DataFrame":
        """Each param's `estimate`, its `se` and a 90% interval; and then what they mean.

        The "typical reward" is the mean of an arm's mean, and the "spread between arms" is its standard
        deviation within one experiment. The "noise of a reward" is its deviation about its arm's mean.
        The prior counts for as much as an arm's first "worth in rewards". A contextual prior has
        no such rows.
        """
        import pandas as pd

        rows = {}
        for name, value in self._params.items():
            errors = self._errors.get(name, np.full((3, *value.shape), np.nan))
            for index in np.ndindex(value.shape):
                rows[f"{name}{list(index) or ''}"] = [value[index], *errors[:, *index]]
        for name, number in (meaning(self, self.n_arms) if self.features is None else {}).items():
            rows[name] = [number, np.nan, np.nan, np.nan]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se", "lower", "upper"])

    def shrinkage(self, log: object) -> "pd.DataFrame":
        """For each arm of a log: its rewards `n`, their `raw` mean, and its `posterior` mean."""
        import pandas as pd

        if self.features is not None:
            raise ModelError(
                "An arm of a contextual model has no one mean, so there is no shrinkage to show."
            )
        sample = Sample(as_log(log), arms_of(self))
        if sample.log.shape == "means":
            sample.log = sample.log.with_variance(
                implied_variance(sketch(self, self.n_arms or sample.n_arms, None))
            )
        if not len(sample):
            raise ValueError("The log has no rewards.")
        log, statistics = sample.log, sample.statistics()
        table = pd.DataFrame({"arm": [log.labels[at] for at in sample.in_log]})
        if log.experiments != [None]:
            table.insert(0, "experiment", [log.experiments[at] for at in log.experiment[sample.in_log]])
        columns = {"n": statistics.count.astype(int), "raw": statistics.mean}
        columns["posterior"] = posterior_means(self, sample)
        return table.assign(**{name: np.asarray(own) for name, own in columns.items()}).set_index(list(table))

    def plot(self, log: object, ax: "Axes | None" = None) -> "Axes":
        """The raw means of a log's arms against their posterior means."""
        from probbandit import plots

        return plots.shrinkage(self.shrinkage(log), ax=ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. The file is replaced whole or not at all."""
        model = describe_model(self.model, _size(self.n_arms, self.features), self._params)
        saving.write_whole(path, FORMAT.encode({**self.to_data(), "model": model}))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Model | None = None, *, carry_over: bool = False
    ) -> "Prior":
        """Read what `save` wrote. No code is run from the file.

        Args:
            model: The model, unless it is a ready-made one.
            carry_over: Give the saved values to `model` even though it is not the one that was saved.
        """
        with FORMAT.decode(path, saving.KnownFiles().read(path)) as data:
            params = {name: np.array(value, float) for name, value in data["params"].items()}
            model = model.model if isinstance(model, Prior) else model
            size = _size(data["n_arms"], data.get("features"))
            prior = cls.from_data(data, restore_model(data["model"], model, size, params, carry_over))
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
            **({} if self.features is None else {"features": self.features}),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], model: Model) -> "Prior":
        arms = None if data["arms"] is None else list(map(saving.decode_label, data["arms"]))
        facts = {key: data[key] for key in ("errors", "log_evidence", "method", "approximation", "n_arms")}
        return cls(model, data["params"], arms=arms, features=data.get("features"), **facts)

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


def for_arms(model: Model, labels: list[Hashable]) -> Model:
    """With the values that have labels put in this order. It is an error if they are for other arms."""
    if not isinstance(model, Prior):
        return model.for_arms(labels) if isinstance(model, ReadyMade) else model
    if model.arms is not None and list(map(str, model.arms)) != list(map(str, labels)):
        raise ValueError(f"The prior has values by arm, fitted for the arms {model.arms} in that order.")
    if model.arms is not None or arms_of(model) in (None, labels):
        return model
    ordered = Prior(
        model,
        {},
        arms=labels,
        errors=model._errors,
        log_evidence=model.log_evidence,
        method=model.method,
        approximation=model.approximation,
    )
    ordered.arms = None
    return ordered


def with_values_of(
    model: Model, fitted: Mapping[str, Numbers], size: Size, features: list[str] | int | None
) -> Model:
    """A model that has no values of its own gets those that were fitted to another, where it has such params.

    Where a param has a value for each arm, a new arm's is the one that the model declares.
    """
    if isinstance(model, Prior) or not fitted:
        return model
    sites = sketch(model, *size).reference.params
    kept = {name: np.array(value, float) for name, value in fitted.items() if name in sites}
    for name, value in kept.items():
        if value.shape[:1] == (size[0] - 1,) and np.shape(sites[name].value)[:1] == size[:1]:
            kept[name] = np.concatenate([value, np.asarray(sites[name].value)[-1:]])
    check_values(model, size, kept)
    return Prior(model, kept, n_arms=size[0], features=features) if kept else model


def name_of(model: Model) -> str:
    return str(getattr(unwrapped(model)[0], "__name__", "the model"))


def features_of(model: Model | None) -> Features | None:
    """Those that it was fitted to."""
    return Features.of(model.features) if isinstance(model, Prior) and model.features is not None else None


def _size(n_arms: int, features: list[str] | int | None) -> Size:
    return n_arms, None if features is None else Features.of(features).size


def meaning(model: Model, n_arms: int) -> dict[str, float]:
    """Exact for a conjugate prior, and otherwise from a fixed stream of draws."""
    bound = bind(model, n_arms)
    with np.errstate(all="ignore"):
        try:
            prior = recognise(bound).prior
        except NotConjugate:
            typical, spread, noise, between = _from_draws(bound)
            worth = noise / spread
        else:
            mean, sd = prior.moments()
            typical, noise, worth, between = mean.mean(), prior.noise().mean(), prior.weight.mean(), None
            spread = (sd**2).mean() + (mean.var() if np.isfinite(typical) else 0)
    found = {"typical reward": typical, "spread between arms": spread**0.5}
    if between is not None:
        found["spread between experiments"] = between**0.5
    found |= {"noise of a reward": noise**0.5, "worth in rewards": worth}
    return {name: float(value) for name, value in found.items()}


def prior_moments(bound: BoundModel, n_draws: int) -> tuple[Array, Array]:
    """Each arm's mean reward and reward variance, as draws by arms from a fixed stream."""
    return map_prior(bound, lambda trace: trace.moments(bound.values), n_draws, np.random.default_rng(0))


def _from_draws(bound: BoundModel) -> tuple[Numbers, Numbers, Numbers, Numbers | None]:
    """The typical reward, and the variances between arms, of the noise and between experiments."""
    n_arms = bound.n_arms
    mean, variance = prior_moments(bound, max(_CELLS // n_arms, 200))
    level, within = mean.mean(axis=1), mean.var(axis=1, ddof=1) if n_arms > 1 else np.zeros(len(mean))
    columns = np.column_stack([level, within, variance.mean(axis=1)])
    (typical, spread, noise), (level_sd, _, _) = sample_moments(columns)
    between = max(level_sd**2 - spread / n_arms, 0) if bound.shared_latents() else None
    return typical, spread, noise, between


def posterior_means(model: Model, sample: Sample) -> NumpyArray:
    """Of each arm's mean reward, given its experiment's rewards."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        bound = bind(model, sample.n_arms)
        params, form = Params(bound.reference), closed_form(bound, sample)
        terms = conjugate_terms(form, params, sample) if form else general_terms(bound, params, sample)
        return Evidence(terms, sample.sizes).arm_means(params.start)
