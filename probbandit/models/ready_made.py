"""What lets a ready-made model be saved as its name and arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from probbandit.arrays import Array

Arguments = ParamSpec("Arguments")

MAKERS: dict[str, Callable[..., "ReadyMade"]] = {}


class ReadyMade:
    """A NumPyro model that remembers how it was made."""

    is_ready_made = True

    def __init__(self, name: str, arguments: dict[str, Any], function: Callable[..., None]) -> None:
        self.__name__, self.arguments, self.__wrapped__ = name, arguments, function

    def __call__(self, n_arms: int, arm: Array, *args: Any, **kwargs: Any) -> None:
        self.__wrapped__(n_arms, arm, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(MAKERS[self.__name__], **self.arguments), ()

    def __repr__(self) -> str:
        values = (
            np.array2string(np.array(value), separator=", ", threshold=8) for value in self.arguments.values()
        )
        return f"{self.__name__}({', '.join(map('{}={}'.format, self.arguments, values))})"


def ready_made(make: Callable[Arguments, Callable[..., None]]) -> Callable[Arguments, ReadyMade]:
    @functools.wraps(make)
    def maker(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ReadyMade:
        function = make(*args, **kwargs)
        given = inspect.signature(make).bind(*args, **kwargs).arguments.items()
        arguments = {
            name: value if isinstance(value, str) else np.array(value, float).tolist()
            for name, value in given
            if value is not None
        }
        return ReadyMade(make.__name__, arguments, function)

    MAKERS[make.__name__] = maker
    return maker
