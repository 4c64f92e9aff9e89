"""Random variates: the one part with a NumPy and a JAX implementation."""

from probbandit.variates.base import Variates
from probbandit.variates.jax_source import JaxVariates
from probbandit.variates.numpy_source import ColumnVariates, NumpyVariates, SingleVariates
from probbandit.variates.splitmix import child_key, seed_words
