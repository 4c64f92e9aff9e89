"""Keeping JAX's compiled code from one command to the next."""

import os
from contextlib import suppress

import platformdirs

_MOST_BYTES = 500_000_000


def keep_compilations() -> None:
    """It takes effect when JAX is imported. A user's own cache, or `JAX_ENABLE_COMPILATION_CACHE=0`, wins."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # Without a home to write in, each command compiles for itself.
        folder = platformdirs.user_cache_path("probbandit") / "jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds code that will be run.
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
