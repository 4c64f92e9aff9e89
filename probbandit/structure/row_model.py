"""A contextual model as compiled functions of its latents' values and one context."""

from contextlib import suppress
from dataclasses import field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, record
from probbandit.structure.declaration import Declaration
from probbandit.structure.likelihood import Likelihood
from probbandit.structure.lookups import Lookups
from probbandit.structure.program import Program
from probbandit.structure.sites import Run

_MOST_ROWS_AT_ONCE = 256


def latent_values(run: Run) -> list[Array]:
    """What a `RowModel` takes."""
    return [jnp.asarray(run.values[name]) for name in run.latents]


def describe_rows(run: Run, likelihood: Likelihood, values: Array | None) -> dict[str, Any]:
    """Arrays that end in the run's rows. A leaf that they all share has one entry."""
    mean, variance = run.moments(values)
    worth = jnp.asarray(run.worth(values), float)
    return {"worth": worth, "mean": mean, "variance": variance, "leaves": likelihood.by_arm(run)}


@record
class RowModel:
    every_arm: Program
    """From a pair of latent values and a context to `describe_rows` for all the arms."""
    one_arm: Program
    """From latent values, an arm and a context to the same for that arm, without the axis of rows."""
    lookups: Lookups
    likelihood: Likelihood = field(metadata={"static": True})

    @classmethod
    def of(cls, declaration: Declaration) -> Self:
        likelihood, names = Likelihood.of(declaration), list(declaration.table.latents)
        known = replace(declaration, given=frozenset(names))

        def describe(latents: list[Array], arm: Array | None, context: Array) -> Any:
            run = known.run(dict(zip(names, latents, strict=True)), arm, context=context)
            return describe_rows(run, likelihood, declaration.values)

        def directly(latents: list[Array], arm: Array, context: Array) -> Any:
            return jax.tree.map(lambda leaf: leaf[..., 0], describe(latents, arm[None], context))

        def among_all(latents: list[Array], arm: Array, context: Array) -> Any:
            table = describe(latents, None, context)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[..., arm % leaf.shape[-1]], table)

        latents, context = [np.array(declaration.table.values[name]) for name in names], declaration.context
        every_arm = Program.of(lambda pair: describe(pair[0], None, pair[1]), (latents, context))
        lookups = Lookups.of(declaration)
        # A model that indexes a NumPy array by `arm` cannot take a traced one.
        with suppress(jax.errors.JAXTypeError):
            return cls(every_arm, Program.of(directly, latents, np.int64(0), context), lookups, likelihood)
        return cls(every_arm, Program.of(among_all, latents, np.int64(0), context), lookups, likelihood)

    def at_rows(self, latents: list[Array], group: Array, arm: Array, context: Array) -> dict[str, Any]:
        """Arrays that end in rows by draws, from latent values that end in groups by draws."""
        self.lookups.check(context)
        # A few sizes of block bound the number of compilations.
        size, parts = 1 if len(arm) == 1 else 16 if len(arm) <= 32 else _MOST_ROWS_AT_ONCE, []
        with jax.enable_x64(True):
            latents = jax.device_put(latents)
            for start in range(0, max(len(arm), 1), size):
                rows = np.minimum(np.arange(start, start + size), len(arm) - 1)
                parts.append(_at_rows(self.one_arm, latents, group[rows], arm[rows], context[rows]))
        table: dict[str, Any] = jax.tree.map(
            lambda *own: np.moveaxis(np.concatenate(own)[: len(arm)], 0, -2), *parts
        )
        return table


@jax.jit
def _at_rows(one_arm: Program, latents: list[Array], group: Array, arm: Array, context: Array) -> Any:
    def at_row(row: tuple[Array, Array, Array]) -> Any:
        own = [leaf[..., row[0], :] for leaf in latents]
        return jax.vmap(one_arm, in_axes=(-1, None, None), out_axes=-1)(own, *row[1:])

    return jax.lax.map(at_row, (group, arm, context))
