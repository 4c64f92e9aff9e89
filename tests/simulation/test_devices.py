import json
import os
import subprocess
import sys

import numpy as np
import pytest

RACE = """
import json, jax, probbandit as pb

used, put = set(), jax.device_put


def spy(tree, sharding=None):
    placed = put(tree, sharding)
    used.update(shard.device.id for leaf in jax.tree.leaves(placed) for shard in leaf.addressable_shards)
    return placed


jax.device_put = spy
model = pb.models.beta_bernoulli(2, 8)
simulation = pb.simulate(model, {"it": pb.Bandit(model, 100)}, horizon=150, runs=1100, delay=3, seed=0)
print(json.dumps([sorted(used), simulation.regret["it"].tolist()]))
"""


def race_on(n_devices):
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(n_devices)}
    done = subprocess.run(
        [sys.executable, "-c", RACE], env=settings, capture_output=True, check=True, timeout=300
    )
    return json.loads(done.stdout)


@pytest.mark.slow
def test_runs_are_sharded_over_every_device_and_the_result_is_the_same():
    (_, alone), (devices, sharded) = race_on(1), race_on(3)
    assert devices == [0, 1, 2]
    assert len(set(alone)) == 1100
    np.testing.assert_array_equal(sharded, alone)
