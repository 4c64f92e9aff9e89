"""Single decisions among few arms, by a policy's own `scores` rewritten for plain floats.

A call to NumPy costs as much as some thirty steps on floats. So `scores` is run once on symbols, and each
step is put where it is repeated least: with an arm's reward, once a decision, or in the loop over the arms.
Steps on nothing but noise are left to NumPy, in bulk. The code has only numbers and names of its own.
"""

import functools
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from probbandit.bandit.state import Shortcut, State
from probbandit.bandit.symbols import (
    FUNCTIONS,
    Symbol,
    SymbolicVariates,
    Tape,
    Varies,
    in_bulk,
    source_of,
    statements,
)
from probbandit.engines import ClosedForm
from probbandit.families import Statistics
from probbandit.policies import Policy, Thompson, select
from probbandit.variates import NumpyVariates

MOST_ARMS = 300
_BULK = 2048
_NOISE = Varies.SHARED_NOISE, Varies.OWN_NOISE
_STEPS_OF_A_DRAW = 30
"""What a variate with parameters costs."""

# Where floats raise an error, NumPy gives inf or NaN. The result is then None, which leaves it the decision.
_SOURCE = """
def arm_changed(arm, held):
    try:
        {for_an_arm}
        rows[slots[arm]] = ROW
    except ArithmeticError, ValueError:
        rows[slots[arm]] = None

def choose(state):
    top, tied = -inf, {tied}
    try:
        {for_a_decision}
        for ROW in {rows}:
            {for_each}
            if {score} < top:
                continue
            if {score} > top:
                top, best, tied = {score}, arm, None
            elif {score} != top:
                return None
            elif tied:
                tied.append(arm)
            else:
                tied = [best, arm] if tied is None else [arm]
    except StopIteration:
        refill()
        return choose(state)
    except ArithmeticError, ValueError, TypeError:
        return None
    if tied:
        best = tied[floor(uniform() * len(tied))]
    {count}
    return best
"""


@dataclass(frozen=True)
class Program:
    code: CodeType
    columns: list[list[float]]
    noise: dict[Varies, tuple[list[Symbol], list[str]]]
    """Of each kind: its steps, and the names of those that the code uses."""
    n_steps: int
    """For each arm in each decision."""


def shortcut_for(state: State) -> Shortcut | None:
    """The quickest way to the state's single decisions, if any is quicker than NumPy on all the arms."""
    settings, engine, generator = state.settings, state.engine, state.streams.decisions
    is_thompson = type(settings.policy) is Thompson
    if settings.encoding.width is None and (program := _program_for(state)) is not None:
        # Measured: where it is overtaken by draws made ahead, and by NumPy's calls.
        most_steps = 160 if is_thompson else 400 + 40 * program.n_steps
        if len(state.arms) * program.n_steps <= most_steps:
            return started(program, state)
    return engine.thompson_sampler(generator, settings.minimize, state.retired) if is_thompson else None


def _program_for(state: State) -> Program | None:
    settings, engine = state.settings, state.engine
    if not (settings.policy.is_built_in and engine.can_be_followed) or len(state.arms) > MOST_ARMS:
        return None
    prior = engine.closed_form if state.needs_posterior else None
    if state.needs_posterior and (prior is None or engine.rewards.categories is not None):
        return None
    n_offered = len(state.arms) - int(state.retired.sum())
    return traced(settings.policy, prior, settings.minimize, n_offered, state.active is not None)


def started(program: Program, state: State) -> Shortcut:
    """With the engine's present rewards, and told of each later one."""
    generator, offered = state.streams.decisions, np.flatnonzero(~state.retired).tolist()
    n_decisions = -(-_BULK // len(offered))

    def refill() -> None:
        """A decision that ran out starts again, which is fair since running out depends on no draw."""
        for kind, (steps, names) in program.noise.items():
            size = n_decisions * (len(offered) if kind is Varies.OWN_NOISE else 1)
            values = in_bulk(steps, NumpyVariates(generator, (size,)))
            fresh = [values[name].astype(float).data for name in names]
            scope[str(kind.name)] = iter(fresh[0]) if len(fresh) == 1 else zip(*fresh, strict=True)

    scope: dict[str, Any] = {
        **FUNCTIONS,
        **{str(kind.name): iter(()) for kind in _NOISE},
        "refill": refill,
        "single": NumpyVariates(generator),
        "uniform": generator.random,
        "columns": program.columns,
        "pending": state.pending_cells,
        "offered": offered,
        "rows": [None] * len(state.arms),
        "slots": state.retired.argsort(stable=True).argsort().tolist(),  # Retired arms come last.
    }
    exec(program.code, scope)
    held = state.engine.observations.statistics
    for arm, own in enumerate(zip(held.count.tolist(), held.mean.tolist(), held.m2.tolist(), strict=True)):
        scope["arm_changed"](arm, Statistics(*own))
    state.engine.follow(scope["arm_changed"])
    choose: Shortcut = scope["choose"]
    return choose


@functools.lru_cache(maxsize=64)
def traced(
    policy: Policy, prior: ClosedForm | None, minimize: bool, n_offered: int, has_retired: bool
) -> Program | None:
    """None unless every arm's score is a formula in its own numbers and in sums over the arms."""
    tape = Tape(n_offered)
    inputs: list[Any] = [Symbol(tape, Varies.ARM, f"held.{name}") for name in ("count", "mean", "m2")]
    pending: Any = Symbol(tape, Varies.ARM | Varies.ROUND, "pending[arm]")
    round: Any = Symbol(tape, Varies.ROUND, "state.n_rewards + state.n_pending + 1.0")
    held = Statistics(*inputs)
    try:
        posterior = prior and prior.in_columns().updated(held)
        view = select.view(held, posterior, pending, round, None, minimize)
        score = tape.operand(policy.scores(view, SymbolicVariates(tape)))
    except TypeError, AttributeError:
        return None
    return _compiled(
        tape,
        score,
        rows=f"rows[:{n_offered}]" if has_retired else "rows",
        counts_pending=type(policy) is not Thompson,  # Which never looks at them.
    )


def _compiled(tape: Tape, score: Symbol | float, rows: str, counts_pending: bool) -> Program:
    steps = tape.needed_for(score)

    def stage(step: Symbol) -> Varies:
        if step.varies in (Varies.ARM, *_NOISE):
            return step.varies
        return Varies.ROUND if step.varies in Varies.ROUND | Varies.SHARED_NOISE else Varies.EVERYTHING

    def of_stage(wanted: Varies) -> tuple[list[Symbol], list[str]]:
        """Its steps, and the names of those whose values are used after it."""
        later = {own.name for step in steps if stage(step) != wanted for own in step.inputs}
        own = [step for step in steps if stage(step) == wanted]
        return own, [step.name for step in own if step.name in later or step is score]

    def taken(kind: Varies) -> list[str]:
        names = ", ".join(of_stage(kind)[1])
        return [f"{names} = next({kind.name})"] * bool(names)

    source = _SOURCE.format(
        for_an_arm="; ".join(statements(*of_stage(Varies.ARM))),
        for_a_decision="; ".join(taken(Varies.SHARED_NOISE) + statements(*of_stage(Varies.ROUND))),
        for_each="; ".join(taken(Varies.OWN_NOISE) + statements(*of_stage(Varies.EVERYTHING))),
        score=source_of(score),
        rows=rows if isinstance(score, Symbol) else "()",
        tied="()" if isinstance(score, Symbol) else "offered",
        count="pending[best] += 1.0; state.n_pending += 1.0" * counts_pending,
    ).replace("ROW", ", ".join(["arm", *of_stage(Varies.ARM)[1], ""]))
    n_steps = 2 + sum(
        _STEPS_OF_A_DRAW if "single" in step.code else 1 for step in of_stage(Varies.EVERYTHING)[0]
    )
    noise = {kind: found for kind in _NOISE if (found := of_stage(kind))[1]}
    return Program(compile(source, "<scoreboard>", "exec"), tape.columns, noise, n_steps)
