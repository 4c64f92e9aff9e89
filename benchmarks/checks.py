"""How often `pb.check` raises a false alarm on logs drawn from the model itself."""

import jax
import numpy as np
import numpyro

import probbandit as pb
from benchmarks.timing import header, row
from models.outliers import outliers

CASES = [
    ("Normal-Gamma", pb.models.normal_gamma(0, 1, 3, 2), 40),
    ("Beta-Bernoulli", pb.models.beta_bernoulli(2, 18), 40),
    ("Gamma-Poisson", pb.models.gamma_poisson(3, 2), 40),
    ("Normal hierarchy", pb.models.hierarchical_normal(0, 1, 1), 30),
    ("Student-t", outliers, 30),
]


def main():
    header("Model", "Logs", "False alarms")
    arm = np.repeat(np.arange(12), np.geomspace(3, 150, 12).astype(int))
    for name, model, n_logs in CASES:
        logs = numpyro.infer.Predictive(model, num_samples=n_logs)(jax.random.key(0), 12, arm)
        checks = [
            pb.check(model, {"arm": arm, "reward": reward}, seed=seed)
            for seed, reward in enumerate(np.asarray(logs["reward"], float))
        ]
        row(name, n_logs, sum(not check.passed for check in checks))
