"""Random variates: the one part with a NumPy and a JAX implementation."""

from probbandit.variates.base import Variates
from probbandit.variates.jax_source import JaxVariates, random_words, seed_words, with_variates
from probbandit.variates.numpy_source import ColumnVariates, NumpyVariates, SingleVariates

__all__ = [
    "ColumnVariates",
    "JaxVariates",
    "NumpyVariates",
    "SingleVariates",
    "Variates",
    "random_words",
    "seed_words",
    "with_variates",
]
