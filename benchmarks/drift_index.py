"""`RandomizedIndex` on the drift problems for conversions, against GrowthBook's weighted periods."""

from benchmarks.drift import BASELINES, methods, results
from benchmarks.many_runs import mean_and_error, ratio_and_error
from benchmarks.timing import header, row


def main(kind="conversion"):
    header("Rewards", "Baseline", "Regret", "Weighted periods over it", "Coverage", "Sure and wrong")
    for name, baseline in BASELINES.items():
        regret, covered, _, wrong = results(kind, methods(kind)["With periods"], baseline, by_index=True)
        theirs = results(kind, methods(kind)["Weighted periods"], baseline)[0]
        shares = f"{covered.mean():.1%}", f"{wrong.mean():.1%}"
        row(kind, name, mean_and_error(regret), ratio_and_error(theirs, regret), *shares)
