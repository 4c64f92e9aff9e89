"""A model with values for its hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro import handlers

from probbandit.arrays import Array
from probbandit.checks import suggestion
from probbandit.structure import Model


class Prior:
    """A model whose `numpyro.param` sites have been given values. It is itself a NumPyro model.

    Attributes:
        model: The function that declares the sites.
        log_evidence: The log marginal likelihood of the log that it was fitted to, if there was one.
        method: How the values were found: "marginal", "moments", "matched moments" or "given".
        arms: The labels that values which differ by arm belong to, if the fit was given any.
    """

    def __init__(
        self,
        model: Model,
        params: Mapping[str, Array],
        *,
        log_evidence: float | None = None,
        method: str = "given",
        arms: list[Any] | None = None,
    ) -> None:
        if isinstance(model, Prior):
            params, model = {**model.params, **params}, model.model
        self.model: Model = model
        self._params = {name: np.array(value, float) for name, value in params.items()}
        self.log_evidence = log_evidence
        self.method = method
        self.arms = arms

    @property
    def params(self) -> dict[str, Array]:
        """The values by site name, as floats or NumPy arrays."""
        return {name: value.copy() if value.ndim else float(value) for name, value in self._params.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with handlers.substitute(data=self.params):
            return self.model(*args, **kwargs)

    def replace(self, **values: Array) -> "Prior":
        """A copy with some of the values changed."""
        for name, value in values.items():
            if name not in self._params:
                raise ValueError(f"The prior has no param {name!r}. {suggestion(name, self._params)}")
            if not np.isfinite(value).all():
                raise ValueError(f"{name} must be finite, not {value!r}.")
            shape = self._params[name].shape
            values[name] = np.full(shape, value) if np.ndim(value) == 0 else value
        return Prior(self, values, arms=self.arms)

    def __repr__(self) -> str:
        def brief(value: Array) -> str:
            text = np.array2string(value, separator=", ", threshold=8, formatter={"all": "{:.5g}".format})
            return " ".join(text.split())

        values = ", ".join(f"{name}={brief(value)}" for name, value in self._params.items())
        evidence = "" if self.log_evidence is None else f"; log evidence {self.log_evidence:,.2f}"
        return f"<Prior {getattr(self.model, '__name__', 'model')}({values}); {self.method}{evidence}>"
