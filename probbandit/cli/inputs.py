"""Turning options into the library's objects."""

import argparse
import ast
import functools
import inspect
import math
import re
import runpy
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

lazy import pandas as pd

import probbandit as pb
from probbandit.cli.output import say
lazy from probbandit.bandit import state_of, tells_arms_apart
lazy from probbandit.checks import suggestion
lazy from probbandit.cli.periods import read_with_periods
lazy from probbandit.fitting.prior import arms_of
lazy from probbandit.fitting.reading import declared_for
lazy from probbandit.logs import Kind, Wanted
lazy from probbandit.logs.arm_features import as_frame
lazy from probbandit.logs.files import Files
lazy from probbandit.logs.numbers import Notation
lazy from probbandit.logs.read import read_for
lazy from probbandit.logs.sources import read_columns
lazy from probbandit.models.ready_made import MAKERS, ReadyMade
lazy from probbandit.policies import Policy
lazy from probbandit.structure import Model
lazy from probbandit.structure.inputs import kinds_of_inputs

_IN_FILE = re.compile(r".+\.py:.+")

LOG_OPTIONS = {
    "arm": 'the column of labels (arm), or "" if each row is an arm',
    "reward": "the column of rewards (reward)",
    "experiment": "the column within which labels are local (experiment, if there is one)",
    "period": 'the column of days or other periods (period, date or day), or "" to pool them',
    "elapsed": "with --window, the column of the time until a conversion, or else until now (elapsed)",
    "context": "the columns of features, with commas between them",
    "propensity": "the column of each arm's chance of being picked (propensity, if there is one)",
    "trials": "with --successes, for rows that are many rewards of 0 or 1",
    "successes": "see --trials",
    "count": "with --reward, for a histogram; or with --mean, and --sd or --variance",
    "mean": "with --count, or with --se",
    "sd": "see --count",
    "variance": "see --count",
    "se": "the standard error of --mean",
    "weight": "with --reward, the column of how much each counts",
    "wide": "the columns that each hold one arm's rewards, with commas between them",
    "repeats": "where aggregated rows repeat an arm: add them up, or take the last running total",
    "drop_missing": "skip rows with an empty cell",
    "fill_missing": "the number that an empty reward or count stands for",
    "totals": "what to do with rows that look like totals and are not plainly so",
    "decimal": '"." or ",", where numbers could be read either way',
    "encoding": "the text encoding, such as cp1250",
    "sheet": "the sheet to read, if several have a log",
}


def log(options: argparse.Namespace, user: Model | pb.Bandit | None = None) -> pb.Log:
    """With the columns that its `user` reads."""
    given: dict[str, Any] = {
        name: None if (own := getattr(options, name)) == "" else own
        for name in LOG_OPTIONS
        if name in options
    }
    given |= {
        key: [name.strip() for name in given[key].split(",")] for key in ("context", "wide") if given.get(key)
    }
    columns = wanted(options, user)
    if given.get("elapsed") and "elapsed" not in columns.inputs:
        raise ValueError("--elapsed is for a model that waits for conversions. Say how long with --window.")
    read = functools.partial(read_for, source=Files.of(options.log), **given)
    if (found := read_with_periods(read, columns, given)).left_out:
        say(f"left out {found.left_out}.")
    return found


def contexts(options: argparse.Namespace, path: str, wanted: Wanted, exposures: list[str]) -> pd.DataFrame:
    """The columns of a file that a model reads before its outcomes. It need have no arms or rewards."""
    listed = [name.strip() for name in getattr(options, "context", "").split(",") if name]
    kinds = dict.fromkeys(listed, Kind.ANY) | {**wanted.features, **wanted.inputs}
    if not kinds:
        raise ValueError("Name the features' columns with --context.")
    needed = [name for name in kinds if name not in (*wanted.outcomes, *wanted.optional, *exposures)]
    return read_columns(path, kinds, needed, **_notation(options))


def _notation(options: argparse.Namespace) -> dict[str, str]:
    return {name: getattr(options, name) for name in ("decimal", "encoding") if name in options}


def read_arm_features(options: argparse.Namespace, model: Model) -> None:
    """In place of their file, which is read as the log is."""
    if options.arm_features is not None:
        options.arm_features = as_frame(options.arm_features, kinds_of_inputs(model), **_notation(options))


def wanted(options: argparse.Namespace, user: Model | pb.Bandit | None) -> Wanted:
    if user is None:
        return Wanted()
    if not isinstance(user, pb.Bandit):
        return declared_for(user, options.arms, options.arm_features).wanted()
    state = state_of(user)
    own = state.wanted()
    # Later rewards must have the optional columns that its first ones had, and no others.
    absent = own.optional.difference(state.settings.encoding.names()) if state.n_rewards else frozenset()
    inputs = {name: kind for name, kind in own.inputs.items() if name not in absent}
    return replace(own, inputs=inputs, optional=own.optional - absent)


def model(text: str) -> Model:
    """From `name`, `file.py:name`, or either with literal arguments in brackets."""
    if _IN_FILE.fullmatch(text):
        return _from_file(text)
    if text.endswith(".py"):
        raise ValueError(f"Name the function too, as in --model {text}:my_model.")
    makers: dict[str, Callable[..., Model]] = {name: getattr(pb.models, name) for name in pb.models.__all__}
    return _call(text, makers, "pb.models")


def prior(options: argparse.Namespace) -> Model:
    """A saved prior, or a model."""
    given = None if options.model is None else model(options.model)
    if options.window is not None:
        given = with_window(None if options.prior else given, options.window)
    if options.prior is not None:
        given = pb.Prior.load(options.prior, given, carry_over=options.carry_over)
    if given is None:
        raise ValueError("Give a prior file, or --model.")
    read_arm_features(options, given)
    return given


def takes_window(model: Model | None) -> TypeGuard[ReadyMade]:
    return isinstance(model, ReadyMade) and "window" in inspect.signature(MAKERS[model.__name__]).parameters


def with_window(model: Model | None, text: str) -> Model:
    if not takes_window(model):
        raise ValueError("--window is for the models conversion and revenue. A prior file has its own.")
    return MAKERS[model.__name__](**model.arguments | {"window": length_of_time(text)})


def length_of_time(text: str) -> float | str:
    """A number, or else a duration such as 7D."""
    try:
        return float(text)
    except ValueError:
        return text


def control(options: argparse.Namespace, bandit: pb.Bandit) -> Hashable | None:
    return next((arm for arm in bandit.arms if str(arm) == options.control), options.control)


def bandit(options: argparse.Namespace, prior: Model | None, log: pb.Log, policy: Policy | None) -> pb.Bandit:
    """A new one, whose arms are those of --arms, of the prior or of the log."""
    named = options.arms or arms_of(prior)
    if not (arms := named or list(dict.fromkeys(log.labels))):
        raise ValueError("The log has no rows, so name the arms with --arms.")
    made = pb.Bandit(
        prior, arms, arm_features=options.arm_features, policy=policy, minimize=options.minimize, seed=0
    )
    if named is None and tells_arms_apart(state_of(made)):
        raise ValueError(
            "The model has values that differ by arm, so give the labels in its order with --arms."
        )
    return made


def saved_bandit(options: argparse.Namespace, policy: Policy | None) -> pb.Bandit | None:
    """If the file that stands for the prior is one."""
    if not is_saved_bandit(options.prior):
        return None
    if options.arms or options.minimize or options.arm_features or options.window:
        raise ValueError(
            "A saved bandit has its own arms and goal, so leave out --arms, --arm-features, --minimize and "
            "--window."
        )
    given = None if options.model is None else model(options.model)
    return pb.Bandit.load(options.prior, given, policy=policy, carry_over=options.carry_over, seed=0)


def is_saved_bandit(path: str | None) -> bool:
    if path is None or not Path(path).expanduser().is_file():
        return False
    with Path(path).expanduser().open("rb") as file:
        return b'"probbandit bandit"' in file.read(200).replace(b"\0", b"")


def context(pairs: list[str], bandit: pb.Bandit) -> dict[str, object]:
    """From NAME=VALUE, with each value read as a cell of a file is."""
    own, found = state_of(bandit).wanted(is_learning=False), {}
    for name, is_pair, text in (pair.partition("=") for pair in pairs):
        if not is_pair:
            raise ValueError(f"--at takes NAME=VALUE, as in --at country=DE, not {name!r}.")
        if name not in (names := [*state_of(bandit).wanted().inputs, *own.features]) and names:
            raise ValueError(f"The model takes no {name!r}. {suggestion(name, names)}")
        is_category = {**own.features, **own.inputs}.get(name) is Kind.CATEGORY
        number = (
            math.inf
            if is_category
            else Notation("--at", ".", False, False, True).read(pd.Series([text]), lambda _: "--at").item()
        )
        found[name] = text if math.isinf(number) else number
    return found


def policy(text: str, horizon: int | None = None) -> Policy:
    """One that needs a horizon gets this one, unless the text has its own."""
    if _IN_FILE.fullmatch(text):
        return _from_file(text if "(" in text else f"{text}()")
    kinds = pb.policies.BUILT_IN
    is_bare = horizon and "(" not in text
    if is_bare and "horizon" in inspect.signature(_pick(text, kinds, "pb.policies")).parameters:
        text += f"({horizon})"
    return _call(text, kinds, "pb.policies")


def check_outputs(options: argparse.Namespace) -> None:
    """Refuse, before any work, a place that cannot be written or that holds an input."""
    inputs = [
        Path(path).expanduser()
        for name in ("log", "prior", "contexts", "arm_features")
        if (path := getattr(options, name, None))
    ]
    for output in filter(None, (getattr(options, name, None) for name in ("output", "plot"))):
        if not output.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {output.parent} to save {output.name} in.")
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ValueError(f"{output} is an input, and would be overwritten.")


def _from_file(text: str) -> Any:
    file, _, text = text.partition(".py:")
    found = _names_in(path := Path(f"{file}.py").expanduser())
    return _call(text, found, str(path)) if "(" in text else _pick(text, found, str(path))


def _names_in(path: Path) -> dict[str, Callable[..., Any]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent))
    try:
        return {name: value for name, value in runpy.run_path(str(path)).items() if callable(value)}
    except Exception as error:
        raise ValueError(f"{path} failed. {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))


def _pick[Made](name: str, known: Mapping[str, Made], where: str) -> Made:
    def plain(text: str) -> str:
        return re.sub("[-_ ]", "", text).casefold()

    matches = [name] if name in known else [own for own in known if plain(own) == plain(name)]
    if not matches:
        raise ValueError(f"There is no {name!r} in {where}. {suggestion(name, known)}")
    return known[matches[0]]


def _call[Made](text: str, known: Mapping[str, Callable[..., Made]], where: str) -> Made:
    name, bracket, rest = text.partition("(")
    function = _pick(name, known, where)
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        args = list(map(ast.literal_eval, call.args))
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except AttributeError, SyntaxError, ValueError:
        raise ValueError(
            f"{text!r} is not a name with numbers in brackets, such as gaussian(0, 1, 2)."
        ) from None
    return function(*args, **kwargs)
