"""Variates for live decisions."""

from math import expm1, sqrt
from typing import Any

import numpy as np

from probbandit.arrays import Array, Numbers
from probbandit.variates.base import Variates

# Below this many draws, one call to NumPy's own sampler beats several vectorised passes.
_FEW = 200
_BULK_CELLS = 4096


class NumpyVariates(Variates):
    """Draws from a NumPy generator. With the empty shape it gives Python floats."""

    def __init__(self, generator: np.random.Generator, shape: tuple[int, ...] = ()) -> None:
        self.generator = generator
        self.shape = shape
        self._size: Any = shape or None  # The floats that None gives stand for arrays of no axes.

    def resized(self, shape: tuple[int, ...]) -> NumpyVariates:
        return NumpyVariates(self.generator, shape)

    def uniform(self) -> Array:
        return 1.0 - self.generator.random(self._size)

    def normal(self) -> Array:
        return self.generator.standard_normal(self._size)

    def cosine(self) -> Array:
        # NumPy's single-precision cosine is some 20 times faster, and an angle needs no more.
        cosine: Array = np.cos(self.generator.random(self._size, dtype=np.float32) * np.float32(np.pi))
        return cosine

    def log_gamma(self, concentration: Numbers) -> Array:
        raised = self.generator.standard_gamma(concentration + 1, self._size)
        return np.log(raised) - self.generator.standard_exponential(self._size) / concentration

    def gamma(self, concentration: Numbers) -> Array:
        if (concentration if type(concentration) is float else np.min(concentration)) >= 1:
            return self.generator.standard_gamma(concentration, self._size)
        return super().gamma(concentration)

    def beta(self, alpha: Numbers, beta: Numbers) -> Array:
        return self.generator.beta(alpha, beta, self._size)

    def student_t(self, df: Numbers) -> Array:
        if type(df) is float and df >= 1 and len(self.shape) == 1 and self.shape[0] < _FEW:
            return self.generator.standard_t(df, self.shape)
        return super().student_t(df)


class SingleVariates(NumpyVariates):
    """One float at a time, for an arm that has a reward. Parts with no parameter are drawn in bulk."""

    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__(generator)
        self._bulk = NumpyVariates(generator, (512,))
        self._normals: list[float] = []
        self._polar: list[tuple[float, float]] = []

    def normal(self) -> float:  # type: ignore[override]
        if not self._normals:
            self._normals = self._bulk.normal().tolist()
        return self._normals.pop()

    def student_t(self, df: float) -> float:  # type: ignore[override]
        if not self._polar:
            self._polar = list(zip(*(part.tolist() for part in self._bulk.polar()), strict=True))
        radius, cosine = self._polar.pop()
        return sqrt(df * expm1(radius / df)) * cosine


class ColumnVariates(NumpyVariates):
    """A value for each arm, one decision at a time. Parts with no parameter are drawn in bulk."""

    def __init__(self, generator: np.random.Generator, n_arms: int) -> None:
        super().__init__(generator, (n_arms, 1))
        self._bulk = NumpyVariates(generator, (min(-(-_BULK_CELLS // n_arms), 128), n_arms, 1))
        self._normals: list[Array] = []
        self._polar: list[tuple[Array, Array]] = []

    def normal(self) -> Array:
        if not self._normals:
            self._normals = list(self._bulk.normal())
        return self._normals.pop()

    def polar(self) -> tuple[Array, Array]:
        if not self._polar:
            self._polar = list(zip(*self._bulk.polar(), strict=True))
        return self._polar.pop()

    def coin(self, probability: Numbers) -> Array | bool:  # type: ignore[override]
        return self.generator.random() < probability
