"""The commands for experiments in a database."""

import argparse
import functools
import os
from collections.abc import Callable

import probbandit as pb
from probbandit.cli import inputs
from probbandit.cli.output import printable
from probbandit.defaults import STORAGE
lazy from probbandit.bandit import state_of
lazy from probbandit.checks import require_extra
lazy from probbandit.fitting.prior import arms_of
lazy from probbandit.server import catalog, run


def create(options: argparse.Namespace) -> None:
    window, period = (None if own.casefold() == "none" else own for own in (options.window, options.period))
    options.window = None  # To the other commands it is the model's.
    policy = None if options.policy is None else inputs.policy(options.policy)
    bandit = inputs.saved_bandit(options, policy) or _new_bandit(options, window, policy)
    features = state_of(bandit).settings.encoding.features
    if features is not None and features.names is None and not features.is_fixed:
        raise ValueError("The model takes features, so name them, as in --context age,country.")
    experiment = pb.Experiment.create(
        options.name, bandit, window=window, storage=_storage(options), period=period, floor=options.floor
    )
    print(printable(f"Created {repr(experiment)[1:-1].replace('Experiment', 'the experiment', 1)}."))


def _new_bandit(
    options: argparse.Namespace, window: str | None, policy: pb.policies.Policy | None
) -> pb.Bandit:
    if options.prior is None and options.model is None:
        raise ValueError("Give a model, such as --model conversion, or a prior file or a saved bandit.")
    model = inputs.prior(options)
    if window is not None and inputs.takes_window(model) and model.arguments.get("window") is None:
        model = inputs.with_window(model, window)
    if not (arms := options.arms or arms_of(model)):
        raise ValueError("Name the arms with --arms.")
    features = options.context and [name.strip() for name in options.context.split(",")]
    return pb.Bandit(
        model,
        arms,
        arm_features=options.arm_features,
        features=features,
        policy=policy,
        minimize=options.minimize,
    )


def serve(options: argparse.Namespace) -> None:
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Or else each process would open any GPU.
    os.environ.setdefault("TQDM_DISABLE", "1")
    require_extra("serve", "sqlalchemy", "starlette", "uvicorn")
    source = catalog.Source(
        _storage(options),
        _by_name("--model", options.model, inputs.model),
        _by_name("--policy", options.policy, inputs.policy),
    )
    token = os.environ.get("PROBBANDIT_TOKEN") if options.token is None else options.token
    run.serve(source, options.host, options.port, options.workers, options.refresh, token, options.keep)


def _storage(options: argparse.Namespace) -> str:
    return options.storage or os.environ.get("PROBBANDIT_STORAGE") or STORAGE


def _by_name[Made](
    option: str, pairs: list[str], make: Callable[[str], Made]
) -> dict[str, Callable[[], Made]]:
    makers: dict[str, Callable[[], Made]] = {}
    for name, is_pair, text in (pair.partition("=") for pair in pairs):
        if not is_pair:
            raise ValueError(f"{option} names its experiment too, as in {option} checkout={name}.")
        makers[name] = functools.partial(make, text)
    return makers
