"""Drawing the true arms for every run, from a model, a log or a table of rewards."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray, grouping_order
from probbandit.bandit import State, tells_arms_apart
from probbandit.checks import MAX_DRAWN_VALUES, MAX_REWARD, ModelError, as_float, suggestion
from probbandit.families import Rewards
from probbandit.fitting.adapting import applied, for_arms, name_of, takes_text
from probbandit.fitting.prior import encoding_of
from probbandit.logs import Arms, Contexts, Encoding, Features, Log, Wanted, as_log, read_contexts
from probbandit.logs.contexts import no_contexts, read_rows, require_same_order
from probbandit.logs.features import size_of
from probbandit.simulation.environments import (
    Environment,
    HistogramEnvironment,
    LogEnvironment,
    ModelEnvironment,
    Round,
    model_rounds,
    table_rounds,
)
from probbandit.simulation.plan import Plan, needs_time
from probbandit.structure import (
    BoundModel,
    Likelihood,
    Model,
    RowModel,
    Trace,
    bind,
    encoding_for,
    for_outcome,
    latent_values,
    map_prior,
    takes_context,
)


class RewardTable:
    """A truth for `simulate` that has every arm's reward in every row, as a labelled data set does.

    Each round of a simulation draws one of its rows at random.

    Parameters
    ----------
    contexts
        Rows by features, as an array or a data frame.
    rewards
        Rows by arms. A data frame's columns are matched with the arms' labels, and an array's are in their
        order.
    worth
        The expected rewards in the same form, if regret is to be measured by those.

    Examples
    --------
    >>> import probbandit as pb
    >>> pb.RewardTable(contexts=[[-1.0, 0.5], [2.0, 0.1], [0.5, 0.7]], rewards=[[0, 1], [1, 0], [1, 0]])
    <RewardTable of 3 rows, 2 features and 2 arms>
    """

    def __init__(self, contexts: Any, rewards: Any, worth: Any = None) -> None:
        self._given, self.contexts = contexts, read_rows(contexts, rewards)
        require_same_order(rewards, worth)
        self._rewards = _ByArm("rewards", rewards, len(self.contexts))
        self._worth = self._rewards if worth is None else _ByArm("worth", worth, len(self.contexts))

    def for_arms(self, labels: list[Any]) -> tuple[NumpyArray, NumpyArray]:
        """Rewards and worth, as rows by these arms."""
        counted, columns = list(range(len(labels))), self._rewards.labels or self._worth.labels
        if (
            columns
            and len(columns) == len(labels)
            and set(columns) != set(labels)
            and counted in (labels, columns)
        ):
            labels = columns  # One side has no names, so they go by position.
        arranged = self._rewards.arranged(labels), self._worth.arranged(labels)
        if columns and columns != labels and None in (self._rewards.labels, self._worth.labels):
            raise ValueError(
                f"Of rewards and worth, one has the columns {columns} and the other has no names, so it is "
                f"not clear if it follows those or the arms, {labels}. Give both as data frames."
            )
        return arranged

    def __repr__(self) -> str:
        n_rows, n_arms = self._rewards.values.shape
        return f"<RewardTable of {n_rows:,} rows, {self.contexts.n_features} features and {n_arms:,} arms>"


class _ByArm:
    def __init__(self, name: str, given: Any, n_rows: int) -> None:
        is_labelled = hasattr(given, "columns") or hasattr(given, "keys")
        self._name, self.labels = name, list(getattr(given, "columns", given)) if is_labelled else None
        cells = (
            np.asarray(given) if self.labels is None else np.transpose([given[own] for own in self.labels])
        )
        if cells.ndim != 2 or len(cells) != n_rows or not n_rows:
            raise ValueError(
                f"{name} must be the {n_rows:,} contexts by the arms, not of shape {cells.shape}."
            )
        self.values = cells.astype(float) if cells.dtype.kind in "biuf" else np.vectorize(as_float)(cells)
        if not (is_usable := abs(self.values) <= MAX_REWARD).all():
            row, column = np.argwhere(~is_usable)[0]
            raise ValueError(
                f"Row {row} of {name} has {cells.item(row, column)!r}, but every arm needs a finite number."
            )

    def arranged(self, labels: list[Any]) -> NumpyArray:
        if self.values.shape[1] != len(labels):
            raise ValueError(f"{self._name} has {self.values.shape[1]} columns, for {len(labels)} arms.")
        if self.labels is None:
            return self.values
        position = {label: at for at, label in enumerate(self.labels)}
        for label in labels:
            if label not in position:
                raise ValueError(f"{self._name} has no column {label!r}. {suggestion(label, self.labels)}")
        return self.values[:, [position[label] for label in labels]]


@dataclass(frozen=True)
class Truth:
    environment: Environment
    worth: NumpyArray
    """Runs by arms."""
    description: str
    by_period: NumpyArray | None = None
    """If it was drawn for batches: `worth` in each, or in all. The environment has their runs in turn."""

    @property
    def drifts(self) -> bool:
        return self.by_period is not None and len(self.by_period) > 1

    def worth_in(self, batch: int) -> NumpyArray:
        return np.asarray(self.by_period)[batch] if self.drifts else self.worth

    def place(self, batch: NumpyArray, run: NumpyArray) -> NumpyArray:
        """Among the runs of its environment."""
        return batch * len(self.worth) + run if self.drifts else run


@dataclass(frozen=True)
class ContextTruth:
    rounds: Callable[[Array, np.random.Generator], Iterator[Round]]
    """For the runs at these indices."""
    description: str


def draw(
    truth: Any,
    bandits: Mapping[str, State],
    given: Any,
    runs: int,
    min_count: int,
    generator: np.random.Generator,
    plan: Plan,
) -> tuple[Truth | ContextTruth, Contexts | None]:
    """With the contexts that were `given`, or the truth's own."""
    labels, encodings = (
        next(iter(bandits.values())).arms.labels,
        [bandit.settings.encoding for bandit in bandits.values()],
    )
    wanted = [bandit.wanted() for bandit in bandits.values() if bandit.settings.encoding.width is not None]
    if isinstance(truth, RewardTable):
        if given is not None:
            raise ValueError("A RewardTable has its own contexts, so leave contexts= out.")
        rounds = partial(table_rounds, *truth.for_arms(labels))
        return ContextTruth(rounds, "rows drawn from a table of rewards"), read_rows(
            truth._given, None, _together(wanted)
        )
    if callable(truth):
        known = encoding_of(model := for_arms(truth, labels))
        table = next((each.arm_features for each in encodings if each.arm_features), known.arm_features)
        encoding = encoding_for(model, len(labels), replace(known, arm_features=table))
        contexts = _read(
            given, [*wanted, *[encoding.wanted()] * (bool(encoding.inputs) or takes_context(model))]
        )
        return from_model(model, labels, encoding, contexts, runs, generator, plan), contexts
    log = as_log(truth)
    if wanted and (given is not None or not all(needs_time(each) for each in encodings if each.width)):
        raise ValueError(
            "A log does not say what other arms would have given in a context, so it cannot be the truth for "
            "a contextual bandit, or for one with inputs. Use pb.evaluate, or simulate from a model or a "
            "pb.RewardTable."
        )
    return _from_log(log, bandits, runs, min_count, generator), _read(given, [])


def _together(wanted: list[Wanted]) -> Wanted:
    return functools.reduce(operator.or_, wanted) if wanted else Wanted()


def _read(given: Any, wanted: list[Wanted]) -> Contexts | None:
    found = None if given is None else read_contexts(given, _together(wanted))
    if found is not None and not (found.is_batch and len(found)):
        raise ValueError("contexts must be rows by features, with at least one row.")
    return found


def contexts_for(encoding: Encoding, contexts: Contexts | None, whose: str) -> Contexts:
    """With all the columns of a row. Those of the outcomes are filled in as they are drawn."""
    if contexts is None and (encoding.needs_context or encoding.names(use="learning")):
        what = "a context" if encoding.features else f"the inputs {', '.join(encoding.names())}"
        raise ValueError(f"{whose} takes {what}, so pass rows to draw from as contexts=.")
    return encoding.before_outcomes(no_contexts() if contexts is None else contexts)


def from_model(
    model: Model,
    labels: list[Any],
    encoding: Encoding,
    contexts: Contexts | None,
    runs: int,
    generator: np.random.Generator,
    plan: Plan | None = None,
) -> Truth | ContextTruth:
    is_planned = plan is not None and contexts is None and bool(plan.needs_batches or needs_time(encoding))
    if plan is not None and is_planned and encoding.inputs:
        contexts = plan.contexts(encoding, plan.period is not None, "The truth")
        if runs * len(labels) * len(contexts) > MAX_DRAWN_VALUES:
            raise ValueError(f"Runs times arms times periods must be at most {MAX_DRAWN_VALUES:,}.")
    if contexts is not None:
        is_free = encoding_of(model).features is None
        if is_free and (encoding.features or (encoding.is_plain and not encoding.inputs)):
            encoding = replace(encoding, features=Features(contexts.n_features, contexts.names))
        encoding = encoding.with_features(
            contexts, has_order=False, is_free=False, takes_text=is_free and takes_text(model)
        )
        encoding = encoding.with_optional(contexts, is_settled=False).with_levels(contexts, is_learning=True)
    encoding = encoding.with_arm_levels(labels)
    bound = bind(applied(model, encoding, labels), len(labels), size_of(encoding.features))
    description = f"arms drawn from {name_of(model)}"
    bound.require_values()
    likelihood, views = Likelihood.of(bound), {name: for_outcome(bound, name) for name in encoding.outcomes}
    for view in views.values():
        view.require_replicable("simulate")
        if not view.observes_reward_itself:
            raise ModelError(
                "A truth must observe `reward` as it is, since its draws are used as the rewards."
            )
    if bound.is_contextual:
        encoding = encoding if encoding.width is not None else bound.encoding
        rows = encoding.rows(contexts_for(encoding, contexts, "The truth"), is_learning=True)
        models = {name: RowModel.of(view) for name, view in views.items()}
        models[encoding.reward].lookups.check(rows, encoding.labels)
        latents = map_prior(bound, latent_values, runs, generator)
        if is_planned:
            environment, worth = ModelEnvironment.at_contexts(
                models[encoding.reward], latents, bound.values, rows, runs
            )
            return Truth(environment, _finite(worth, bound).mean(axis=0), description, worth)
        return ContextTruth(
            partial(model_rounds, models, encoding, latents, bound.values, rows, len(labels)), description
        )

    def parts(trace: Trace) -> Any:
        return trace.worth(bound.values), likelihood.by_arm(trace)

    worth, leaves = map_prior(bound, parts, runs, generator)
    by_arm = [np.moveaxis(leaf, -1, 1) for leaf in leaves]
    return Truth(ModelEnvironment(by_arm, bound.values, likelihood), _finite(worth, bound), description)


def _finite(worth: NumpyArray, bound: BoundModel) -> NumpyArray:
    if not np.isfinite(worth).all():
        name = type(bound.reference.reward).__name__
        raise ModelError(
            f"The truth drew an arm whose worth is not finite. If NumPyro gives {name} no mean, "
            'add an "expected_reward" site; otherwise its prior is too vague to simulate from.'
        )
    return worth.astype(float)


def _from_log(
    log: Log, bandits: Mapping[str, State], runs: int, min_count: int, generator: np.random.Generator
) -> Truth:
    statistics = log.statistics
    labels = next(iter(bandits.values())).arms.labels
    if log.n_experiments == 1 and any(bandit.arms.named for bandit in bandits.values()):
        arms = np.tile(_named_arms(log, labels), (runs, 1))
        whose = "the bandits' own arms"
    else:
        _require_exchangeable(bandits)
        eligible = (statistics.count >= min_count) | (log.se is not None)
        arms = _random_arms(log, eligible, len(labels), runs, generator)
        whose = "random arms" + f" that have {min_count} or more" * (log.se is None)
    environment, rewards = _log_environment(log, arms)
    return Truth(environment, np.take(statistics.mean, arms), f"{rewards} of {whose}")


def _log_environment(log: Log, arms: Array) -> tuple[Environment, str]:
    statistics = log.statistics
    if not log.has_rewards:
        log.check(Rewards.checked())
        sd = (statistics.m2 / np.maximum(statistics.count - 1, 1)) ** 0.5 if log.se is None else log.se
        normal = ModelEnvironment.of(dist.Normal, statistics.mean[arms], sd[arms])
        return normal, "Normal rewards with the logged means and spreads"
    rows = log.rows
    if rows.count is not None and np.isin(rows.reward, (0, 1)).all():
        return ModelEnvironment.of(
            dist.BernoulliProbs, statistics.mean[arms]
        ), "Bernoulli rewards at the logged rates"
    order, size = grouping_order(rows.arm), np.bincount(rows.arm, minlength=len(log.labels))
    first = size.cumsum() - size
    if rows.count is None:
        return LogEnvironment(rows.reward[order], first[arms], size[arms]), "logged rewards"
    arm, passed = rows.arm[order], rows.count[order].cumsum()
    cumulative = (passed - (statistics.count.cumsum() - statistics.count)[arm]) / statistics.count[arm]
    depth = int(size[arms].max() - 1).bit_length()
    return HistogramEnvironment(
        rows.reward[order], cumulative, first[arms], size[arms], depth
    ), "logged rewards"


def _named_arms(log: Log, labels: list[Any]) -> NumpyArray:
    position: NumpyArray = np.where(log.statistics.count > 0, Arms(labels).locate(log), -1)
    in_log = np.full(len(labels), -1)
    in_log[position[position >= 0]] = np.flatnonzero(position >= 0)
    if (in_log < 0).any():
        raise ValueError(
            f"The log has no rewards for the arm {labels[in_log.argmin()]!r}. To pick arms from the log at "
            "random, give the bandits a count of arms instead of labels."
        )
    return in_log


def _require_exchangeable(bandits: Mapping[str, State]) -> None:
    for name, bandit in bandits.items():
        differs = tells_arms_apart(bandit) or bandit.settings.encoding.arm_kinds
        if differs or bandit.n_rewards:
            raise ValueError(
                f"The bandit {name!r} holds {'values that differ by arm' if differs else 'rewards'}, "
                "which would not belong to arms picked at random. Name its arms by the labels of a log of "
                "one experiment, or simulate a fresh bandit with one prior for all arms."
            )


def _random_arms(
    log: Log, eligible: Array, n_arms: int, runs: int, generator: np.random.Generator
) -> NumpyArray:
    candidates = np.flatnonzero(eligible)
    candidates = candidates[np.argsort(log.experiment[candidates], kind="stable")]
    groups = np.split(candidates, np.flatnonzero(np.diff(log.experiment[candidates])) + 1)
    large_enough = [group for group in groups if len(group) >= n_arms]
    if not large_enough:
        raise ValueError(
            f"Each run needs {n_arms} arms of one experiment with min_count rewards or more; the log has "
            f"{max(map(len, groups))}. Lower min_count, or use fewer arms."
        )
    picks = generator.integers(len(large_enough), size=runs)
    return np.array([generator.choice(large_enough[pick], n_arms, replace=False) for pick in picks])
