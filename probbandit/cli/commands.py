"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import argparse
import sys
import time

import probbandit as pb
from probbandit.cli import defaults, inputs, output
lazy from probbandit.bandit import state_of
lazy from probbandit.checks import suggestion, whole_number
lazy from probbandit.examples import movielens_halves
lazy from probbandit.fitting.reading import declared_for
lazy from probbandit.papers import figures as papers
lazy from probbandit.report.averages import over_contexts

_ARMS = 10
_ROUNDS = 2000


def fit(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    model, log = defaults.model_and_log(options, with_scales=False)
    regularize = not options.no_regularize
    prior = pb.fit_prior(
        model,
        log,
        method=options.method,
        regularize=regularize,
        arms=options.arms,
        arm_features=options.arm_features,
    )
    table = prior.summary().rename_axis("name")
    if options.plot:
        output.save_plot(lambda ax: prior.plot(log, ax), options.plot)
    if options.output:
        prior.save(options.output)
    if options.json:
        facts = {name: getattr(prior, name) for name in ("params", "log_evidence", "method", "approximation")}
        output.show_json({**facts, "summary": output.records(table)})
        return
    how = "moments" if prior.method == "moments" else "maximum marginal likelihood"
    print(f"Fitted to a {repr(log)[1:-1].replace('Log', 'log')}, by {how}.")
    if prior.approximation:
        print(f"It was approximated by {prior.approximation}.")
    output.show(table)
    print(f"Saved the prior to {options.output}." if options.output else "To save the prior, give --output.")


def check(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    model, log = defaults.model_and_log(options)
    result = pb.check(model, log, arms=options.arms, arm_features=options.arm_features, seed=options.seed)
    table = result.summary()
    output.save_figure(result.plot, options.plot)
    if options.json:
        facts = {"passed": result.passed, "findings": result.findings}
        output.show_json({**facts, "checks": output.records(table)})
        return
    output.show(table.drop(columns="finding"))
    verdict = map(output.printable, repr(result).split("\n"))
    print("", *verdict, f"Saved the figure to {options.plot}.", sep="\n")


def recommend(options: argparse.Namespace) -> None:
    bandit, log = _running(options)
    if log is not None:
        _learn(bandit, log)
    control = inputs.control(options, bandit)
    if options.at or not state_of(bandit).settings.encoding.needs_context:
        context = inputs.context(options.at, bandit) if options.at else None
        table = bandit.summary(context=context, control=control).assign(
            weight=bandit.weights(context=context, floor=options.floor, batch_size=options.batch_size)
        )
        return output.report(options, table, "arms", engine=bandit.engine)
    if control is not None or (averages := over_contexts(state_of(bandit), log, options.floor)) is None:
        raise ValueError(
            "An arm's expected reward depends on the context, so give one, as in --at country=DE --at age=31."
        )
    title = "Averages over the logged contexts. For one context, give --at NAME=VALUE."
    return output.report(options, averages, "arms", title, engine=bandit.engine)


def report(options: argparse.Namespace) -> None:
    bandit, log = _running(options)
    if log is not None and not inputs.is_saved_bandit(options.prior):
        _learn(bandit, log)
    sentence = bandit.report(
        options.output,
        log=log,
        control=inputs.control(options, bandit),
        context=inputs.context(options.at, bandit) if options.at else None,
        max_loss=options.max_loss,
        check=not options.no_check,
    )
    if options.json:
        output.show_json({"recommendation": sentence, "report": options.output})
    else:
        print(output.printable(sentence), f"Saved the report to {options.output}.", sep="\n")


def _running(options: argparse.Namespace) -> tuple[pb.Bandit, pb.Log | None]:
    """A saved bandit or a new one, and any log, which it has not been given."""
    if options.prior is None and inputs.is_saved_bandit(options.log):
        options.prior, options.log = options.log, None
    inputs.check_outputs(options)
    policy = None if options.policy is None else inputs.policy(options.policy)
    if (bandit := inputs.saved_bandit(options, policy)) is not None:
        return bandit, inputs.log(options, bandit) if options.log else None
    model, log = defaults.model_and_log(options)
    return inputs.bandit(options, model, log, policy), log


def _learn(bandit: pb.Bandit, log: pb.Log) -> None:
    """Rows that may yet convert are taken only in a batch that could be restated."""
    if "elapsed" in log.inputs:
        bandit.update_many(log, batch_id="probbandit command", replace=True)
    else:
        bandit.update_many(log)


def evaluate(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    policy = None if options.policy is None else inputs.policy(options.policy)
    if (bandit := inputs.saved_bandit(options, policy)) is not None:
        log = inputs.log(options, bandit)
    else:
        needs_no_model = policy and not policy.uses_posterior and not (options.prior or options.model)
        prior = None if needs_no_model else inputs.prior(options)
        log = inputs.log(options, prior)
        bandit = inputs.bandit(options, prior, log, policy)
    table = pb.evaluate(bandit, log, holdout=options.holdout, floor=options.floor, seed=options.seed)
    output.report(options, table, "estimates")


def simulate(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    prior = inputs.prior(options)
    arms = options.arms or getattr(prior, "arms", None)
    if options.arms and len(options.arms) == 1 and options.arms[0].isdecimal():
        arms = int(options.arms[0])
    encoding = declared_for(prior, arms, options.arm_features)
    arms = arms or (encoding.arm_features.labels if encoding.arm_features else _ARMS)
    bandits = {
        text: pb.Bandit(
            prior,
            arms,
            arm_features=options.arm_features,
            policy=inputs.policy(text, options.horizon),
            minimize=options.minimize,
        )
        for text in options.policy or ["Thompson", "Horizon", "Uniform"]
    }
    first = state_of(next(iter(bandits.values())))
    truth: object = prior
    contexts = None
    if first.settings.encoding.width is None:
        truth = inputs.log(options) if options.log else prior
    elif path := options.contexts or options.log:
        contexts = inputs.contexts(
            options, path, first.wanted(), first.settings.encoding.names(use="exposure")
        )
    settings = ("horizon", "runs", "batch_size", "delay", "floor", "max_loss", "min_count", "seed")
    given = {name: getattr(options, name) for name in settings}
    given["period"] = options.batch_length and inputs.length_of_time(options.batch_length)
    simulation = pb.simulate(truth, bandits, **given, contexts=contexts, progress=sys.stderr.isatty())
    table = simulation.summary()
    if options.plot:
        output.save_plot(simulation.plot, options.plot)
    title = f"Regret in {options.horizon:,} rounds, over {options.runs:,} runs on {simulation.truth}:"
    output.report(options, table, "bandits", title, truth=simulation.truth)


def demo(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    runs, seed = options.runs, options.seed
    history, held_out = movielens_halves(seed)
    print("MovieLens ratings (Harper and Konstan 2015), split by film.")
    print(f"\nA Normal-Gamma prior, fitted to {len(history):,} ratings of {len(history.labels):,} films:")
    prior = pb.fit_prior(pb.models.normal_gamma(), history)
    for name, value in prior.params.items():
        print(f"  {name:<6}{value:8.3f}")

    print(f"\nStars lost in {_ROUNDS:,} recommendations among {_ARMS} other films, over {runs:,} runs:")
    bandits = {
        "Horizon, fitted prior": pb.Bandit(prior, _ARMS, policy=pb.policies.Horizon(_ROUNDS)),
        "VarTS, fitted prior": pb.Bandit(prior, _ARMS),
        "TS20, vague prior": pb.Bandit(None, _ARMS, policy=pb.policies.TS20()),
    }
    simulation = pb.simulate(held_out, bandits, horizon=_ROUNDS, runs=runs, seed=seed)
    table = simulation.summary()[["regret", "se", "median", "q99", "most_pulled_best"]].rename_axis(None)
    print(table.to_string(float_format="{:.2f}".format))

    title = f"Stars lost among {_ARMS} held-out MovieLens films"
    output.save_plot(lambda ax: simulation.plot(ax).set_title(title), options.output)
    print(f"\nSaved the plot to {options.output}")


def reproduce(options: argparse.Namespace) -> None:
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
