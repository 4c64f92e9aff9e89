"""Racing bandits against one truth, in batches of runs on every core and device."""

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from probbandit.arrays import NumpyArray, usable_cores
from probbandit.bandit import Bandit, State, state_of
from probbandit.checks import MAX_DRAWN_VALUES, whole_number
from probbandit.engines import SamplerWarning
from probbandit.logs import Contexts
from probbandit.simulation import batch_loop, truths
from probbandit.simulation.compilation import Shard, cast, needs_double, play_runs
from probbandit.simulation.compiled_loop import Player
from probbandit.simulation.delays import Delays
from probbandit.simulation.environments import fixed_rounds
from probbandit.simulation.host_loop import play_on_host
from probbandit.simulation.ledger import Learner
from probbandit.simulation.plan import Plan, needs_time
from probbandit.simulation.result import Record, Simulation
from probbandit.simulation.rules import Outcome, Schedule, gaps_to_best
from probbandit.simulation.truths import ContextTruth, Truth
from probbandit.variates import NumpyVariates

MAX_HORIZON = 1_000_000_000
MAX_DELAY = 100_000
_CHECKPOINTS = 50
_BATCH_CELLS = 32_768
_VECTOR_WIDTH = 16
_ACCELERATOR_CELLS = 1 << 22
_MOST_POOR_REFITS = 0.05


def simulate(
    truth: Any,
    bandits: Mapping[str, Bandit],
    *,
    horizon: int,
    runs: int,
    batch_size: int = 1,
    delay: Any = 0,
    period: Any = None,
    floor: float = 0.0,
    max_loss: float | None = None,
    contexts: Any = None,
    min_count: int = 50,
    seed: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Measure the regret of bandits, each from its present state and all on the same true arms.

    With `max_loss` it also plans a test: how long that will take, and how often it will pick the best arm.

    Parameters
    ----------
    truth
        Where the rewards come from. It is a model, from whose prior each run draws its arms; a log, whose
        rewards are resampled; or a `RewardTable`.
    bandits
        Bandits with the same arms, by name. They are left unchanged.
    horizon
        The number of decisions in each run.
    runs
        The number of independent runs.
    batch_size
        The bandits learn from the rewards that have arrived once every this many decisions.
    delay
        How many further decisions are made before a reward arrives. It may instead be a NumPyro distribution
        of the time until a conversion, or a dict of one for each arm; until then, the reward is seen as 0.
    period
        The length of a batch, such as "1D". Models that may take a `period` then get one for each batch.
        Random delays are in days if this is a duration, in its unit if it is a number, and else in batches.
    floor
        The least share of each batch that an arm gets.
    max_loss
        After each batch, a run stops if an arm's expected loss is below this, and gives that arm the rest of
        its traffic.
    contexts
        Rows from which each round's context is drawn, with the inputs and features that the models take.
    min_count
        The fewest rewards that an arm needs to be picked from a log at random.
    seed
        Makes the result repeatable, on any number of cores.
    progress
        Show a progress bar once the work has taken two seconds.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.beta_bernoulli(1, 1)
    >>> even = pb.Bandit(model, 3, policy=pb.policies.Uniform())
    >>> bandits = {"Thompson": pb.Bandit(model, 3), "even split": even}
    >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
    >>> simulation.summary()["regret"].idxmin()
    'Thompson'
    """
    n_arms = _count_arms(bandits)
    horizon = whole_number("horizon", horizon, most=MAX_HORIZON)
    runs = whole_number("runs", runs, most=MAX_DRAWN_VALUES // n_arms)
    checkpoints = np.unique(np.ceil(np.linspace(0, 1, _CHECKPOINTS + 1)[1:] ** 2 * horizon).astype(int))
    batch_size = min(whole_number("batch_size", batch_size), horizon)
    truth_seed, play_seed = np.random.SeedSequence(seed).spawn(2)
    states = {name: state_of(bandit) for name, bandit in bandits.items()}
    first = next(iter(states.values()))
    delays = Delays.checked(delay, first.arms.labels)
    delay = 0 if delays else whole_number("delay", delay, least=0)
    schedule = Schedule(batch_size, min(delay, horizon))
    plan = Plan.checked(first, -(-horizon // batch_size), period, delays, floor, max_loss)
    if plan.needs_batches and (contexts is not None or isinstance(truth, truths.RewardTable)):
        raise ValueError(
            f"{plan.needs_batches} is for a test whose visitors are all alike, so it cannot be simulated "
            "with contexts or a RewardTable."
        )
    min_count, generator = whole_number("min_count", min_count), np.random.default_rng(truth_seed)
    drawn, contexts = truths.draw(truth, states, contexts, runs, min_count, generator, plan)
    race = _Race(drawn, contexts, schedule, plan, checkpoints, n_arms, runs)
    return Simulation(
        race.play(states, play_seed, progress), checkpoints, drawn.description, first.arms.labels
    )


def _count_arms(bandits: Mapping[str, Bandit]) -> int:
    if not isinstance(bandits, Mapping) or not all(isinstance(bandit, Bandit) for bandit in bandits.values()):
        raise TypeError('bandits must be a dict of Bandit objects by name, such as {"VarTS": bandit}.')
    if not bandits:
        raise ValueError("bandits is empty, so there is nothing to simulate.")
    (first_name, first), *others = bandits.items()
    for name, bandit in others:
        if bandit.arms != first.arms:
            raise ValueError(
                f"The bandits {first_name!r} and {name!r} must have the same arms in the same order."
            )
        if (bandit.retired, bandit.minimize) != (first.retired, first.minimize):
            raise ValueError(
                f"The bandits {first_name!r} and {name!r} must have the same retired arms and the same "
                "`minimize`, or their regrets cannot be compared."
            )
    return len(first.arms)


@dataclass(frozen=True)
class _Race:
    truth: Truth | ContextTruth
    contexts: Contexts | None
    schedule: Schedule
    plan: Plan
    checkpoints: NumpyArray
    """The round counts at which regret is recorded, ending with the horizon."""
    n_arms: int
    n_runs: int

    def play(
        self, bandits: Mapping[str, State], seed: np.random.SeedSequence, progress: bool
    ) -> dict[str, Record]:
        entrants = {
            name: (_BatchEntrant if self._is_in_batches(bandit) else _RoundEntrant)(name, bandit, self)
            for name, bandit in bandits.items()
        }
        narrowest = min(entrant.width for entrant in entrants.values())
        if isinstance(self.truth, ContextTruth):  # So that all bandits meet the same contexts.
            for entrant in entrants.values():
                entrant.width = narrowest
        seeds = seed.spawn(-(-self.n_runs // narrowest))
        total = len(entrants) * self.n_runs * int(self.checkpoints[-1])
        bar = tqdm(
            total=total, unit=" decisions", unit_scale=True, delay=2, leave=False, disable=not progress
        )
        bar_lock, stopped = threading.Lock(), threading.Event()

        def report(n_decisions: int) -> None:
            if stopped.is_set():
                raise CancelledError
            with bar_lock:
                bar.update(n_decisions)

        done: dict[str, list[Record]] = {name: [] for name in entrants}
        with bar, ThreadPoolExecutor(usable_cores()) as pool:
            try:
                # Batch by batch, so that different bandits compile side by side.
                futures = [
                    (name, pool.submit(entrant.play, batch, seeds, report))
                    for batch in range(len(seeds))
                    for name, entrant in entrants.items()
                    if batch * entrant.width < self.n_runs and batch % entrant.at_once == 0
                ]
                for name, future in futures:
                    done[name] += future.result()
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)
        for entrant in entrants.values():
            entrant.warn_of_poor_refits()
        return {name: Record.joined(parts) for name, parts in done.items()}

    def _is_in_batches(self, bandit: State) -> bool:
        if self.contexts is not None or not isinstance(self.truth, Truth):
            return False
        encoding = bandit.settings.encoding
        if self.plan.needs_batches or self.truth.by_period is not None or needs_time(encoding):
            return True
        return encoding.width is None and batch_loop.suits(bandit, self.schedule)


class _Entrant(ABC):
    """One bandit in a race."""

    width: int
    """The runs in a batch."""
    at_once = 1
    """Batches."""

    def __init__(self, name: str, bandit: State, race: _Race) -> None:
        self._name, self._bandit, self._race = name, bandit, race
        self._refits: list[tuple[int, int]] = []

    @abstractmethod
    def play(
        self, first: int, seeds: list[np.random.SeedSequence], report: Callable[[int], None]
    ) -> list[Record]:
        """The batches of runs from `first` on, as many as it plays at once."""

    def warn_of_poor_refits(self) -> None:
        n_refits, n_poor = np.sum(self._refits, axis=0)
        if n_poor > _MOST_POOR_REFITS * n_refits:
            warnings.warn(
                f"MCMC stayed unhealthy in {n_poor:,} of {n_refits:,} refits of the bandit {self._name!r}, "
                "so its regret may be off. For advice, give a live copy some rewards and call explain().",
                SamplerWarning,
                stacklevel=4,
            )


class _BatchEntrant(_Entrant):
    def __init__(self, name: str, bandit: State, race: _Race) -> None:
        truth, plan = race.truth, race.plan
        assert isinstance(truth, Truth)
        if plan.max_loss is not None and bandit.settings.model is None:
            raise ValueError(f"max_loss needs a posterior, so the bandit {name!r} needs a model.")
        # Rewards that came without periods cannot be followed by any that have them.
        has_periods = (plan.period is not None or truth.drifts) and not bandit.n_rewards
        contexts = plan.contexts(bandit.settings.encoding, has_periods, f"The bandit {name!r}")
        bandit, rows = bandit.encoded(contexts, is_learning=True)
        if plan.max_loss is None and not bandit.needs_posterior:
            bandit, rows = replace(bandit, engine=bandit.engine.without_model()), None
        super().__init__(name, bandit, race)
        self._learner = Learner.of(name, bandit, rows, race.schedule, plan)
        self._truth = replace(truth, environment=cast(truth.environment, double=True))
        self.width = min(_host_width(race, bandit), batch_loop.most_runs(race.n_arms))

    def play(
        self, first: int, seeds: list[np.random.SeedSequence], report: Callable[[int], None]
    ) -> list[Record]:
        race = self._race
        runs = np.arange(first * self.width, min((first + 1) * self.width, race.n_runs))
        outcome = batch_loop.play_batches(
            self._learner,
            self._truth,
            runs,
            race.schedule,
            race.plan,
            race.checkpoints,
            np.random.default_rng(seeds[first]),
            lambda n_rounds: report(n_rounds * len(runs)),
        )
        self._refits.append((outcome.n_refits, outcome.n_poor_refits))
        return [Record.of(outcome, gaps_to_best(self._truth.worth[runs].T, self._bandit), len(runs))]


class _RoundEntrant(_Entrant):
    def __init__(self, name: str, bandit: State, race: _Race) -> None:
        whole_number("delay", race.schedule.delay, least=0, most=MAX_DELAY)
        policy, truth, self._contexts = bandit.settings.policy, race.truth, None
        if bandit.settings.encoding.width is not None:
            contexts = truths.contexts_for(bandit.settings.encoding, race.contexts, f"The bandit {name!r}")
            bandit, self._contexts = bandit.encoded(contexts, is_learning=True)
        if not (needs_posterior := bandit.needs_posterior):
            bandit, self._contexts = replace(bandit, engine=bandit.engine.without_model()), None
        super().__init__(name, bandit, race)
        self._player = None
        if isinstance(truth, Truth):
            if policy.is_built_in and (bandit.engine.closed_form or not needs_posterior):
                self._player = Player.of(bandit)
            self._double = self._player is None or needs_double(
                self._player, truth, int(race.checkpoints[-1])
            )
            self._environment = cast(truth.environment, self._double)
        self.width = _compiled_width(race) if self._player else _host_width(race, bandit)
        self.at_once = jax.local_device_count() if self._player else 1

    def play(
        self, first: int, seeds: list[np.random.SeedSequence], report: Callable[[int], None]
    ) -> list[Record]:
        race, truth = self._race, self._race.truth
        starts = range(first * self.width, race.n_runs, self.width)[: self.at_once]
        kept = [min(self.width, race.n_runs - start) for start in starts]
        runs = [start + np.arange(self.width) % size for start, size in zip(starts, kept, strict=True)]
        gaps = [
            gaps_to_best(truth.worth[own].T, self._bandit) if isinstance(truth, Truth) else None
            for own in runs
        ]

        def report_rounds(n_rounds: int) -> None:
            report(n_rounds * sum(kept))

        if self._player:
            shards = [
                Shard(self._environment.for_runs(own), np.asarray(gap), seed)
                for own, gap, seed in zip(runs, gaps, seeds[first:], strict=False)
            ]
            outcomes = play_runs(
                self._name, self._player, shards, race.schedule, race.checkpoints, self._double, report_rounds
            )
        else:
            outcomes = [self._on_host(runs[0], seeds[first], report_rounds)]
        self._refits += [(outcome.n_refits, outcome.n_poor_refits) for outcome in outcomes]
        return list(map(Record.of, outcomes, gaps, kept, strict=True))

    def _on_host(
        self, runs: NumpyArray, seed: np.random.SeedSequence, report: Callable[[int], None]
    ) -> Outcome:
        race = self._race
        for_truth, own = (np.random.default_rng([*seed.generate_state(4), part]) for part in range(2))
        if isinstance(race.truth, ContextTruth):
            rounds = race.truth.rounds(runs, for_truth)
        else:
            n_contexts = 1 if race.contexts is None else len(race.contexts)
            rounds = fixed_rounds(
                self._environment.for_runs(runs), race.truth.worth[runs].T, n_contexts, for_truth
            )
        random = NumpyVariates(own, (race.n_arms, len(runs)))
        return play_on_host(
            self._name, self._bandit, rounds, self._contexts, race.schedule, race.checkpoints, random, report
        )


def _widest(race: _Race) -> int:
    """On a CPU the split depends on the problem alone, so the result is the same on any cores or devices."""
    return min(max(_BATCH_CELLS // race.n_arms, 1), 512, max(race.n_runs - 1, 32))


def _compiled_width(race: _Race) -> int:
    if jax.default_backend() == "cpu":
        # Runs fill the vector registers, so with many arms a batch that outgrows the cache is still faster.
        for_vectors = min(_VECTOR_WIDTH, race.n_runs // 2, _VECTOR_WIDTH * _BATCH_CELLS // race.n_arms)
        return 1 << (max(_widest(race), for_vectors).bit_length() - 1)
    # An accelerator is kept busy only by as many runs as it can hold.
    n_devices, most = jax.local_device_count(), max(_ACCELERATOR_CELLS // race.n_arms, 1)
    return -(-race.n_runs // (n_devices * -(-race.n_runs // (n_devices * most))))


def _host_width(race: _Race, bandit: State) -> int:
    return (
        min(_widest(race), -(-race.n_runs // 2), bandit.engine.most_runs)
        if bandit.settings.policy.is_vectorised
        else 1
    )
