"""What lets a ready-made model be saved as its name and arguments, and take values by label."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from probbandit.arrays import Array
from probbandit.labels import by_label, in_order

ByArm: TypeAlias = ArrayLike | Mapping[Any, ArrayLike] | None
"""One number; one for each arm, in their order or by their labels; or None, to fit it."""

Arguments = ParamSpec("Arguments")
MAKERS: dict[str, Callable[..., "ReadyMade"]] = {}


class ReadyMade:
    """A NumPyro model that remembers how it was made."""

    is_ready_made = True

    def __init__(
        self,
        name: str,
        arguments: dict[str, Any],
        function: Callable[..., None],
        labelled: dict[str, dict[Hashable, Any]],
    ) -> None:
        self.__name__, self.arguments, self.__wrapped__, self._labelled = name, arguments, function, labelled

    @property
    def arms(self) -> list[Hashable] | None:
        """The labels in the order of its values, if any came with labels."""
        return next(map(list, self._labelled.values()), None)

    def for_arms(self, labels: Sequence[Hashable]) -> "ReadyMade":
        ordered = {
            name: dict(zip(labels, in_order(name, values, labels), strict=True))
            for name, values in self._labelled.items()
        }
        return MAKERS[self.__name__](**self.arguments | ordered) if ordered else self

    def __call__(self, n_arms: int, arm: Array, *args: Any, **kwargs: Any) -> None:
        self.__wrapped__(n_arms, arm, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(MAKERS[self.__name__], **self.arguments | self._labelled), ()

    def __repr__(self) -> str:
        values = (
            np.array2string(np.array(value), separator=", ", threshold=8) for value in self.arguments.values()
        )
        return f"{self.__name__}({', '.join(map('{}={}'.format, self.arguments, values))})"


def ready_made(make: Callable[Arguments, Callable[..., None]]) -> Callable[Arguments, ReadyMade]:
    signature, name = inspect.signature(make), make.__name__.lstrip("_")

    @functools.wraps(make)
    def maker(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ReadyMade:
        call = signature.bind(*args, **kwargs)
        labelled = {
            key: values
            for key, given in call.arguments.items()
            if signature.parameters[key].annotation == ByArm and (values := by_label(key, given)) is not None
        }
        for key, values in labelled.items():
            call.arguments[key] = in_order(key, values, list(next(iter(labelled.values()))))
        function = make(*call.args, **call.kwargs)
        arguments = {
            key: value if isinstance(value, str) else np.array(value, float).tolist()
            for key, value in call.arguments.items()
            if value is not None
        }
        return ReadyMade(name, arguments, function, labelled)

    MAKERS[name] = maker
    return maker
