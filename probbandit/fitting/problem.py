"""A conjugate model and a log, reduced to functions of one unconstrained vector."""

import jax
import numpy as np

from probbandit.arrays import Array, namespace
from probbandit.families import Estimable
from probbandit.families.spread import total_variance
from probbandit.fitting.closed_form import ClosedForm
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.structure import Program, with_params

_TYPICAL_FIRST = 100.0
"""Where fixed hyperparameters keep some moments from matching, those of the typical arm come first."""


class Problem:
    """Make and use it with JAX's double precision on."""

    def __init__(self, form: ClosedForm, params: Params, sample: Sample) -> None:
        position = np.zeros(1, int) if form.position is None else form.position

        def family(point: Array) -> Estimable:
            with with_params(params.at(point)):
                found: Estimable = jax.tree.map(lambda leaf: leaf[..., position], form.read(np.zeros(0))[1])
            return found

        self.program = Program.of(family, params.start)
        """Gives the prior of each of the log's arms, or one that they all share."""
        self.start, self.n_priors, self.se = params.start, len(position), sample.se
        self.statistics = sample.statistics(form.categories)
        self.unit = total_variance(self.statistics) ** 0.5
        example = form.example()[1]
        self.has_one_prior = set(form.by_arm) <= example.of_likelihood
        self._base_measure = sample.log_base_measure(example)

    def family(self, point: Array) -> Estimable:
        found: Estimable = jax.tree.map(np.asarray, _linearised(self.program, point, self.unit)[0])
        return found if self.se is None else found.with_noise(self.se)

    def linearised(self, point: Array) -> tuple[Array, Array]:
        """The prior's coordinates, and their Jacobian."""
        _, coordinates, jacobian = _linearised(self.program, point, self.unit)
        return np.asarray(coordinates), np.asarray(jacobian)

    def log_evidence(self, point: Array) -> float:
        return float(self.family(point).log_evidence(self.statistics).sum()) + self._base_measure

    def coordinates(self, family: Estimable) -> tuple[Array, Array]:
        """The family's coordinates as one vector, and how much each matters when matching moments."""
        sizes = [len(part) * self.n_priors for part in family.coordinates(self.unit)]
        return _vector(family, self.unit, self.n_priors), np.repeat([_TYPICAL_FIRST, 1.0], sizes)


def _vector(family: Estimable, unit: float, n_priors: int) -> Array:
    typical, differences = family.coordinates(unit)
    xp = namespace(*typical, *differences)
    return xp.concatenate([xp.broadcast_to(part, (n_priors,)) for part in typical + differences])


@jax.jit
def _linearised(program: Program, point: Array, unit: float) -> tuple[Estimable, Array, Array]:
    def coordinates(point: Array) -> Array:
        family = program(point)
        return _vector(family, unit, jax.tree.leaves(family)[0].shape[-1])

    return program(point), coordinates(point), jax.jacfwd(coordinates)(point)
