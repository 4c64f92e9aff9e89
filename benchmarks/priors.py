"""What a robust prior and a hierarchy are worth in regret."""

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row
from models.robust_prior import robust_prior


def race(name, truth, priors, n_arms, **options):
    bandits = {index: pb.Bandit(prior, n_arms) for index, prior in enumerate(priors)}
    found = pb.simulate(truth, bandits, seed=0, progress=False, **options).summary()
    cells = [f"{regret:.1f} ± {se:.1f}" for regret, se in zip(found["regret"], found["se"], strict=True)]
    row(name, *cells, f"{found['regret'][1] / found['regret'][0]:.2f}")


def main():
    header("The prior is", "Conjugate", "With a wide part", "Ratio")
    means, sd = np.array([0.0, 0, 0, 0, 0.4]), 0.1
    for error in (0, 2, 4, 8):
        believed = means - error * sd * (means > 0)
        priors = [pb.models.gaussian(believed, sd, 1), robust_prior(believed, sd, 1)]
        name = f"{error} sds too low on the best arm" if error else "Right"
        race(name, pb.models.gaussian(means, sd, 1), priors, 5, horizon=5000, runs=2000)
    print()
    header("Arms", "Independent", "Hierarchy", "The true prior", "Hierarchy over independent")
    truth = pb.models.beta_bernoulli(10, 190)
    for n_arms in (10, 100):
        priors = [pb.models.beta_bernoulli(), pb.models.hierarchical_bernoulli(), truth]
        race(n_arms, truth, priors, n_arms, horizon=10_000, runs=256, batch_size=100)
