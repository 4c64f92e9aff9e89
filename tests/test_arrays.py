import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from probbandit.families import GammaExponential, GammaPoisson


def test_records_with_the_same_fields_are_different_trees():
    """Or else a compiled program for one could be run on the other."""
    one, other = (
        jax.tree.structure(kind(np.ones(2), np.ones(2))) for kind in (GammaPoisson, GammaExponential)
    )
    assert one != other


ELSEWHERE = """
import jax
from jax._src import compiler
from jax._src.interpreters import pxla

jax.config.update("jax_default_device", accelerator := jax.devices()[1])
for module, name, at in [(compiler, "compile_or_get_cached", 4), (pxla, "batched_device_put", 3)]:
    def checked(*arguments, original=getattr(module, name), at=at, **options):
        assert accelerator not in list(arguments[at]), "on the accelerator"
        return original(*arguments, **options)
    setattr(module, name, checked)
try:
    jax.numpy.ones(3) + 1
except AssertionError:
    pass
else:
    raise SystemExit("The check sees nothing.")

import numpy as np
import probbandit as pb
from tests.bandit.engines import MODELS

context = {"context": [0.5, 1.0]}
cases = [(model, {}) for model in (*MODELS.values(), pb.models.conversion(), pb.models.revenue(1))]
for model, given in [*cases, (pb.models.logistic(1.0), context), (pb.models.linear(0, 1, 3, 2, 1), context)]:
    bandit = pb.Bandit(model, 3)
    for done in range(12):
        bandit.update(bandit.choose(**given), done % 2, **given)
    bandit.decide(**given), bandit.summary(**given)
log = {"arm": np.arange(600) % 20, "reward": np.arange(600) % 7 < np.arange(600) % 4}
pb.check(pb.fit_prior(pb.models.beta_bernoulli(), log), log)
"""


@pytest.mark.slow
def test_a_live_bandit_leaves_the_default_device_alone():
    """A second CPU device stands in for a GPU."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", ELSEWHERE], env=environment, check=True, cwd=Path(__file__).parent.parent
    )
