"""What a model's arguments are: inputs of rows or of arms, categories and outcomes.

The signature names them, and the rest follows from how the model uses them. So it is run on made-up values
with one guess after another, until it gives a distribution for each row.
"""

import graphlib
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.families.base import monomial
from probbandit.logs import Encoding, Features, Input, Kind
from probbandit.logs.arm_features import ArmFeatures, as_frame
from probbandit.logs.encoding import made_up_numbers
from probbandit.models.ready_made import ReadyMade
from probbandit.structure.bound_model import arbitrary_value
from probbandit.structure.context import takes_context
from probbandit.structure.contract import blamed_on_model, check_shapes, reward_values
from probbandit.structure.dependence import polynomials
from probbandit.structure.distributions import leaves_of
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.row_latents import row_latents, summed_out
from probbandit.structure.sites import Latent, Model, Trace
from probbandit.structure.tracing import signature_of, trace_model
from probbandit.structure.with_inputs import WithInputs, takes_arms_by_name

_MOST_GUESSES = 400
_MOST_CHANGES = 4


def arguments_of(model: Model | None) -> list[Input]:
    """From its signature alone. Any argument that defaults to None may be an outcome."""
    if not callable(model) or (
        str(getattr(model, "__module__", "")).startswith("probbandit.models.") and inspect.isfunction(model)
    ):
        return []
    parameters = list(signature_of(model).parameters.values())
    own = ("n_arms", "arm") if takes_arms_by_name(model) else [each.name for each in parameters[:2]]
    defaults = {
        each.name: each.default
        for each in parameters
        if each.name not in (*own, "context")
        and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        and (each.default is None or each.default is each.empty)
    }
    counters = {
        name: counter
        for name, default in defaults.items()
        for counter in (f"n_{name}es", f"n_{name.removesuffix('y')}ies", f"n_{name}s", f"n_{name}")
        if counter in defaults and (default is not None or defaults[counter] is None)
    }
    return [
        Input(name, counter=counters[name], is_optional=default is None)
        if name in counters
        else Input(name, "outcome" if default is None or name == "reward" else "row")
        for name, default in defaults.items()
        if name not in counters.values()
    ]


def kinds_of_inputs(model: Model | None) -> dict[str, Kind]:
    return {each.name: each.kind for each in arguments_of(model) if each.source != "outcome"}


def reads_arm_features(model: Model, given: object) -> bool:
    return not kinds_of_inputs(model).keys().isdisjoint(as_frame(given, kinds_of_inputs(model)).columns)


def encoding_for(
    model: Model | None,
    n_arms: int,
    known: Encoding,
    arm_features: object = None,
    *,
    settled: Sequence[Hashable] = (),
    is_strict: bool = True,
) -> Encoding:
    """The model's own, with the features, levels and arm features that are known.

    Args:
        settled: The arms whose features may not change.
        is_strict: Whether each input must come from where the model's use of it says.
    """
    # Fitted values may suit only the levels that they were fitted to.
    model = model and inspect.unwrap(model, stop=lambda own: not hasattr(own, "params"))
    kinds = kinds_of_inputs(model)
    frame, table = None if arm_features is None else as_frame(arm_features, kinds), known.arm_features
    of_arms = kinds.keys() & {*(() if frame is None else frame.columns), *(table.columns if table else ())}
    found = (
        Encoding(known.features)
        if model is None
        else _declared(model, n_arms, known.features, of_arms, is_strict)
    )
    if frame is not None:
        if not found.arm_kinds:
            raise ValueError("arm_features were given, but no column of them is an argument of the model.")
        given = ArmFeatures.of(frame, found.arm_kinds)
        table = table.joined(given, settled) if table else given
    categories = {each.name for each in found.inputs if each.counter}
    levels = {name: own for name, own in known.levels.items() if name in categories}
    sizes = {name: own for name, own in known.sizes.items() if name in categories}
    unread = tuple(
        each.name
        for each in arguments_of(model)
        if each.name not in {*found.outcomes, *(own.name for own in found.inputs)}
    )
    return replace(
        found, levels=levels, sizes=sizes, arm_features=table if found.arm_kinds else None, unread=unread
    )


def _declared(
    model: Model, n_arms: int, features: Features | None, of_arms: Collection[str], is_strict: bool
) -> Encoding:
    guess = [replace(each, source="arm") if each.name in of_arms else each for each in arguments_of(model)]
    if all(each.name == "reward" for each in guess):
        return Encoding(features)
    if isinstance(model, ReadyMade):  # Its inputs are times, which no decision needs.
        inputs = (each for each in guess if each.source != "outcome")
        return Encoding(
            None,
            tuple(
                replace(own, use="learning", window=None if own.counter else model.window) for own in inputs
            ),
        )
    try:
        trial = _first_that_runs(model, n_arms, guess, features)
    except ModelError:
        if "reward" in [each.name for each in guess] and all(each.source == "outcome" for each in guess):
            return Encoding(features)  # Its other arguments are left alone, and `bind` says what is wrong.
        raise
    if trial.encoding.is_plain:
        return Encoding(features)
    with blamed_on_model("under JAX's tracing, as it would under NumPyro's MCMC (use jax.numpy on inputs)"):
        trial = _with_sources(trial)
        if is_strict:
            _check_sources(trial.encoding, of_arms)
        return _with_uses(trial)


@dataclass(frozen=True)
class _Trial:
    """One run, with more rows than arms."""

    model: Model
    n_arms: int
    encoding: Encoding
    point: dict[str, Array]

    @classmethod
    def of(cls, model: Model, n_arms: int, arguments: list[Input], features: Features | None) -> _Trial:
        outcomes = tuple(each.name for each in arguments if each.source == "outcome")
        inputs = tuple(each for each in arguments if each.source != "outcome" or len(outcomes) > 1)
        levels = {each.name: () for each in inputs if each.is_optional}
        return cls(model, n_arms, Encoding(features, inputs, outcomes, levels), {})

    @property
    def arm(self) -> Array:
        return np.arange(self.n_arms + 7) % self.n_arms

    @property
    def examples(self) -> dict[str, Array]:
        encoding, n_rows = self.encoding, len(self.arm)
        columns = zip(encoding.columns, encoding.made_up(n_rows).T, strict=True)
        own: dict[str, Array] = {each.name: values.astype(each.dtype) for each, values in columns}
        return own | (
            {"context": made_up_numbers(n_rows, encoding.features.size)} if encoding.features else {}
        )

    def trace(self, values: Mapping[str, Array], outcome: str | None = None, is_summed: bool = True) -> Trace:
        generator, model = np.random.default_rng(0), WithInputs(self.model, self.encoding, None, outcome)

        def source(name: str, latent: Latent) -> Array:
            return self.point.setdefault(name, arbitrary_value(latent, generator))

        def run(n_arms: int, arm: Array, reward: Array | None = None) -> None:
            model.run(n_arms, arm, reward, values, values.get("context"))

        trace = trace_model(run, self.n_arms, source, self.arm)
        if is_summed and (summed := row_latents(trace, len(self.arm))):
            return summed_out(lambda own: trace_model(run, self.n_arms, own, self.arm), source, summed)
        return trace

    def checked(self) -> Trace:
        trace = self.trace(self.examples)
        for name in self.encoding.outcomes:
            if (own := self.trace(self.examples, name)).reward is not None:
                check_shapes(own, len(self.arm), name)
                np.broadcast_shapes(np.shape(own.reward_scale), own.reward_shape)  # type: ignore[arg-type]
        return trace

    def reaching(
        self, part: Callable[[Trace], object], outcome: str | None = None, is_summed: bool = True
    ) -> set[str]:
        """The columns on which some part of a trace depends."""
        traced = Jaxpr.of(
            lambda values: leaves_of(part(self.trace(values, outcome, is_summed))), self.examples
        )
        return set(itertools.compress(sorted(self.examples), traced.inputs_of()))

    @cached_property
    def read(self) -> set[str]:
        return self.reaching(
            lambda trace: (trace.reward, trace.reward_scale, trace.expected_reward, trace.outcomes)
        )

    def inverts_whole_numbers(self) -> bool:
        """`~flag` runs on 0 and 1, but gives -1 and -2."""
        if all(each.dtype != "int" for each in self.encoding.columns):
            return False
        operations = Jaxpr.of(lambda values: leaves_of(self.trace(values).reward), self.examples).operations()
        return any(each.name == "not" and each.inputs[0].dtype.kind == "i" for each in operations)


def _first_that_runs(model: Model, n_arms: int, guess: list[Input], features: Features | None) -> _Trial:
    widths: list[Features | None] = [features if takes_context(model) else None]
    if takes_context(model) and features is None:
        widths = [Features(size, is_fixed=False) for size in (3, 2, 1, *range(4, 17))]
    errors = []
    for arguments, own in itertools.islice(
        ((each, own) for each in _guesses(guess) for own in widths), _MOST_GUESSES
    ):
        try:
            with blamed_on_model(f"with {n_arms} arms, and inputs that were made up between 0 and 1"):
                trial = _with_observed_outcomes(model, n_arms, arguments, own)
                if not trial.inverts_whole_numbers():
                    return trial
        except ModelError as error:
            errors.append(error)
    raise ModelError(f"{errors[0]}{_advice(guess, errors[0])}") from errors[0].__cause__


def _advice(arguments: list[Input], error: ModelError) -> str:
    for each in arguments:
        if each.source != "outcome" and re.match("(n|num|n_levels)_", each.name) and error.__cause__:
            return f" If {each.name!r} is the number of levels of an input, name it n_<that input>."
    if isinstance(error.__cause__, ValueError) and "got invalid" in str(error):
        return " If an input cannot be that small, bound it in the model, as with jnp.maximum."
    return ""


def _with_observed_outcomes(
    model: Model, n_arms: int, arguments: list[Input], features: Features | None
) -> _Trial:
    """An outcome is an argument that a site of its name observes."""
    trial = _Trial.of(model, n_arms, arguments, features)
    trace = trial.trace(trial.examples)
    sites = {*trace.outcomes, *trace.other_observed, *[trial.encoding.reward] * (trace.reward is not None)}
    found = [
        replace(each, source="outcome") if each.name in sites else each
        for each in arguments
        if each.name in sites or each.source != "outcome"
    ]
    if not any(each.source == "outcome" for each in found):
        raise ModelError(
            "The model observes no outcome. Give it an argument that defaults to None and a site of the "
            'same name, as in numpyro.sample("reward", ..., obs=reward).'
        )
    trial = _Trial.of(model, n_arms, found, features)
    trial.checked()
    return trial


def _guesses(first: list[Input]) -> Iterator[list[Input]]:
    """Those with the fewest changes come first."""

    def others(each: Input) -> list[Input | None]:
        if each.source == "outcome":
            return [
                replace(each, dtype="int"),
                replace(each, dtype="bool"),
                *[None] * (each.name != "reward"),
            ]
        moved = [replace(each, source="row" if each.source == "arm" else "arm")] * (not each.is_optional)
        return [*moved] if each.counter else [replace(each, dtype="int"), replace(each, dtype="bool"), *moved]

    for n_changes in range(_MOST_CHANGES + 1):
        for places in itertools.combinations(range(len(first)), n_changes):
            for changes in itertools.product(*(others(first[at]) for at in places)):
                changed = dict(zip(places, changes, strict=True))
                yield [own for at, each in enumerate(first) if (own := changed.get(at, each))]
        if n_changes == 1:  # As when arm_features was forgotten.
            yield [each if each.source == "outcome" else replace(each, source="arm") for each in first]


def _with_sources(trial: _Trial) -> _Trial:
    """Indexing by `arm` runs on a value for each row too, but a row's input cannot have one for each arm."""
    for each in trial.encoding.columns:
        if each.source == "row" and each.name in trial.read and trial.n_arms > 1:
            inputs = tuple(
                replace(own, source="arm") if own is each else own for own in trial.encoding.inputs
            )
            with suppress(Exception):
                (moved := replace(trial, encoding=replace(trial.encoding, inputs=inputs), point={})).checked()
                trial = moved
    return trial


def _check_sources(encoding: Encoding, of_arms: Collection[str]) -> None:
    for each in encoding.inputs:
        is_by_arm = each.source == "arm"
        if is_by_arm and each.name not in of_arms:
            raise ModelError(
                f"The model uses {each.name!r} as a value for each arm, so it must be a column of "
                "arm_features=, a frame that is indexed by the arms' labels. If it is meant to have a "
                "value for each row, do not index it by `arm` or use it in a prior."
            )
        if each.name in of_arms and not is_by_arm:
            raise ModelError(
                f"The model uses {each.name!r} as a value for each row, but it is a column of arm_features. "
                f"Index it by arm, as in {each.name}[arm], or give it in the log and the context instead."
            )


def _with_uses(trial: _Trial) -> Encoding:
    encoding = _with_outcomes_in_order(trial)
    trial = replace(trial, encoding=encoding)
    trace = trial.trace(trial.examples)
    if encoding.reward != "reward" and trace.expected_reward is None:
        cause = (
            'Its "reward" depends on another outcome'
            if "reward" in encoding.outcomes
            else 'It has no site named "reward"'
        )
        raise ModelError(
            f"The model does not say what an arm is worth. {cause}, so add one such as "
            'numpyro.deterministic("expected_reward", rate[arm] * mean_amount[arm]).'
        )
    values = reward_values(trace)
    needed = trial.reaching(lambda trace: trace.worth(values))
    if names := sorted(needed.intersection(encoding.outcomes)):
        raise ModelError(
            f'The site "expected_reward" depends on the outcome {names[0]!r}, which no decision knows.'
        )

    def use(each: Input) -> Any:
        if each.name not in needed:
            return "learning"
        if each.counter or trace.expected_reward is not None or not trace.reward.support.is_discrete:
            return "deciding"
        given = frozenset(trial.examples.keys() - {each.name})
        worth = polynomials(lambda own: trial.trace(own).worth(values), trial.examples, set(), given)[0]
        return "exposure" if worth.terms == {monomial(**{each.name: 1})} else "deciding"

    inputs = tuple(replace(each, use=use(each)) for each in encoding.inputs)
    return replace(encoding, inputs=inputs, features=encoding.features if "context" in trial.read else None)


def _with_outcomes_in_order(trial: _Trial) -> Encoding:
    """Each comes after those on which it depends."""
    encoding = trial.encoding
    if len(encoding.outcomes) == 1:
        return encoding
    earlier = {
        name: sorted(
            trial.reaching(
                lambda trace: (trace.reward, trace.reward_scale), name, is_summed=False
            ).intersection(encoding.outcomes)
        )
        for name in encoding.outcomes
    }
    try:
        order = tuple(graphlib.TopologicalSorter(earlier).static_order())
    except graphlib.CycleError as error:
        raise ModelError(
            f"The distribution or the mask of the outcome {error.args[1][0]!r} depends on its own value. "
            "Use an outcome only as obs=, or to mask or predict another."
        ) from None
    first = "reward" if earlier.get("reward") == [] else order[0]
    return replace(encoding, outcomes=tuple(dict.fromkeys([first, *order])))
