"""Bias and coverage of `pb.evaluate`. With two files, the Open Bandit Dataset instead:

python -m benchmarks.evaluation open_bandit_bts.csv open_bandit_random.csv
"""

import sys
import warnings

import probbandit as pb
from benchmarks.timing import header, row
from tests.evaluation import traffic

N_LOGS = 600


def main():
    header("Log", "Inverse propensity", "Self-normalised", "Doubly robust")
    for name in traffic.LOGGERS:
        with warnings.catch_warnings(action="ignore", category=pb.OverlapWarning):
            error, lower, upper = traffic.trials(name, N_LOGS)
        bias, covered = error.mean(axis=0) / error.std(axis=0), ((lower < 0) & (upper > 0)).mean(axis=0)
        row(name, *(f"{own:+.2f}, {share:.1%}" for own, share in zip(bias, covered, strict=True)))


def open_bandit(*paths):
    for path in paths:
        log = pb.read_log(path, arm="item_id", reward="click", propensity="propensity_score")
        table = pb.evaluate(pb.Bandit(None, log.labels, policy=pb.policies.Uniform()), log)
        print(path, table.to_string(), sep="\n")


if __name__ == "__main__":
    open_bandit(*sys.argv[1:])
