"""`probbandit reproduce`."""

import argparse
import time


def reproduce(options: argparse.Namespace) -> None:
    from probbandit.checks import suggestion, whole_number
    from probbandit.papers import figures as papers

    figures, output, runs, seed = options.figures, options.output, options.runs, options.seed
    for name in figures:
        if name not in papers.FIGURES:
            raise ValueError(f"There is no figure {name!r}. {suggestion(name, papers.FIGURES)}")
    whole_number("--runs", runs)
    output.mkdir(parents=True, exist_ok=True)
    for name in figures or papers.FIGURES:
        start = time.perf_counter()
        ends = papers.reproduce(name, output, runs, seed)
        print(f"{output / name}.png and .csv, in {time.perf_counter() - start:.0f} s. The last points:")
        print(ends.to_string(float_format="{:,.1f}".format), end="\n\n", flush=True)
