"""A model of named columns, as engines call it: with an arm, a reward and a row of numbers."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from probbandit.arrays import Array, Numbers, namespace
from probbandit.checks import ModelError
from probbandit.logs import Encoding, Input
from probbandit.logs.encoding import made_up_numbers
from probbandit.structure.handlers import NamedOutcomes
from probbandit.structure.sites import Model
from probbandit.structure.tracing import for_model, signature_of, with_params


@dataclass(frozen=True, eq=False)
class WithInputs:
    model: Model
    encoding: Encoding
    arm_values: Mapping[str, Array] | None = None
    """One may stand for every arm's. By default they are made up, for any number of arms."""
    outcome: str | None = None
    """The one that is seen as the reward, if not the encoding's."""
    params: Mapping[str, Numbers] = field(default_factory=dict)
    """Values in place of those that the model declares, for these numbers of levels."""

    @property
    def __name__(self) -> str:
        return str(getattr(inspect.unwrap(self.model), "__name__", "model"))

    @property
    def is_ready_made(self) -> bool:
        return bool(getattr(self.model, "is_ready_made", False))

    @property
    def __signature__(self) -> inspect.Signature:
        whole = inspect.signature(self.__call__)
        return whole.replace(
            parameters=list(whole.parameters.values())[: 3 if self.encoding.width is None else 4]
        )

    def __call__(
        self, n_arms: int, arm: Array, reward: Array | None = None, context: Array | None = None
    ) -> None:
        encoding = self.encoding
        if context is None:
            return self.run(n_arms, arm, reward, {}, None)
        columns = {each.name: context[:, at] for at, each in enumerate(encoding.columns)}
        features = None if encoding.features is None else context[:, len(columns) :]
        return self.run(n_arms, arm, reward, columns, features)

    def run(
        self,
        n_arms: int,
        arm: Array,
        reward: Array | None,
        columns: Mapping[str, Array],
        features: Array | None,
    ) -> None:
        encoding, scored = self.encoding, self.outcome or self.encoding.reward
        values = {**columns, **self._arm_values(n_arms)} | ({} if reward is None else {scored: reward})
        arguments: dict[str, object] = {} if features is None else {"context": features}
        is_missing = {}
        for each in encoding.inputs:
            if (value := values.get(each.name)) is None:
                continue
            if each.source == "outcome" and value is not reward:
                # Even where it is masked, a NaN would spoil the gradient.
                is_missing[each.name] = namespace(value).isnan(value)
                value = namespace(value).where(is_missing[each.name], 1.0, value)
            arguments[each.name] = _typed(each, value)
            if each.counter:
                arguments[each.counter] = encoding.size(each.name)
        if scored in encoding.outcomes:
            arguments.setdefault(scored, reward)
        with (
            with_params(self.params),
            NamedOutcomes(encoding.outcomes, scored, is_missing, reward is not None),
        ):
            if self._takes_arms_by_name:
                self.model(n_arms=n_arms, arm=arm, **arguments)
            else:
                self.model(n_arms, arm, **arguments)

    @cached_property
    def _takes_arms_by_name(self) -> bool:
        return takes_arms_by_name(self.model)

    def _arm_values(self, n_arms: int) -> Mapping[str, Array]:
        if self.arm_values is not None:
            if any(len(values) not in (1, n_arms) for values in self.arm_values.values()):
                raise ModelError(f"arm_features does not have {n_arms} arms.")
            return {name: values.repeat(n_arms // len(values)) for name, values in self.arm_values.items()}
        own = sorted(
            (each for each in self.encoding.inputs if each.source == "arm"), key=lambda each: each.name
        )
        return {
            each.name: np.arange(n_arms) % self.encoding.size(each.name)
            if each.counter
            else numbers
            if each.dtype == "float"
            else np.ones(n_arms)
            for each, numbers in zip(own, made_up_numbers(n_arms, len(own)).T, strict=True)
        }


def takes_arms_by_name(model: Model) -> bool:
    parameters = signature_of(model).parameters
    return all(
        name in parameters and parameters[name].kind != inspect.Parameter.POSITIONAL_ONLY
        for name in ("n_arms", "arm")
    )


def _typed(each: Input, value: Array) -> Array:
    kind = int if each.counter else {"int": int, "bool": bool}.get(each.dtype)
    return for_model(value if kind is None else value.astype(kind))
