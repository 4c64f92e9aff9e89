import jax
import numpy as np

from probbandit.families import GammaExponential, GammaPoisson


def test_records_with_the_same_fields_are_different_trees():
    """Or else a compiled program for one could be run on the other."""
    one, other = (
        jax.tree.structure(kind(np.ones(2), np.ones(2))) for kind in (GammaPoisson, GammaExponential)
    )
    assert one != other
