"""The `probbandit` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import platformdirs

from probbandit.cli.arguments import as_options, parse
from probbandit.cli.output import say

_MOST_CACHED_BYTES = 500_000_000


def run() -> NoReturn:
    """As a process of its own, whose settings are the command's to make."""
    _keep_compilations()
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console cannot show every label, or every title.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            options.command(options)
        except (ImportError, OSError, TypeError, ValueError) as error:
            _say(error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _keep_compilations() -> None:
    """JAX reads this when it is imported. A user's own cache, or `JAX_ENABLE_COMPILATION_CACHE=0`, wins."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # Without a home to write in, each command compiles for itself.
        folder = platformdirs.user_cache_path("probbandit") / "jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds code that will be run.
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_CACHED_BYTES))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say(f"warning: {message}")


def _say(message: object) -> None:
    """One line, in which the library's keywords are the options that stand for them."""
    say(as_options(" ".join(str(message).splitlines())))
