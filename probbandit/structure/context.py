"""How many features a model takes."""

import itertools
from contextlib import suppress

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import MAX_FEATURES, ModelError
from probbandit.logs.encoding import made_up_numbers
from probbandit.logs.features import count_features
from probbandit.structure.bound_model import arbitrary_value
from probbandit.structure.formulas import Formulas, are_equal, symbols
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.sites import Latent, Model
from probbandit.structure.tracing import signature_of, trace_model

_ROWS = 23


def takes_context(model: Model) -> bool:
    return callable(model) and "context" in signature_of(model).parameters


def context_width(model: Model, n_arms: int, wanted: int | None) -> int | None:
    """The number of features with which to call the model, or None if it reads no context."""
    if not takes_context(model):
        return None
    trials = _Trials(model, n_arms)
    own = trials.natural_width()
    if own is not None and trials.agree(None, own) and not trials.reads_context(own):
        return None
    if wanted is None or wanted == own:
        return 1 if own is None else own  # If no width runs, that one will show why.
    # One column would broadcast against any number of weights.
    is_broadcast = wanted == 1 and not (trials.runs(2) and trials.runs(3))
    if own is not None and (is_broadcast or not trials.runs(wanted) or trials.ignores_last(wanted)):
        cause = " It never reads the last, so leave that out." * trials.ignores_last(wanted)
        raise ModelError(f"The context has {count_features(wanted)}, but the model takes {own}.{cause}")
    return wanted


class _Trials:
    """Runs of a model on made-up contexts of any width."""

    def __init__(self, model: Model, n_arms: int) -> None:
        self._model, self._n_arms = model, n_arms
        self._results: dict[int | None, list[Array] | None] = {}
        self._sizes: set[int] = set()

    def natural_width(self) -> int | None:
        self.runs(3)
        hinted = sorted(size + step for size in self._sizes for step in (-1, 0) if size <= MAX_FEATURES)
        widths = itertools.chain([3, 2], (size for size in hinted if size > 1), range(4, 17), [1])
        width = next(filter(self.runs, widths), None)
        while width and self.ignores_last(width):
            width -= 1
        return width

    def runs(self, width: int) -> bool:
        return self._result(width) is not None

    def ignores_last(self, width: int) -> bool:
        if not (width > 1 and self.agree(width - 1, width)):
            return False
        # A slope that starts at 0, or a threshold, hides a feature only at ordinary values.
        usual, odd = made_up_numbers(_ROWS, width), made_up_numbers(_ROWS, width)
        odd[:, -1] = np.resize([np.nan, np.inf, -np.inf, 0, 1], _ROWS)
        if not _same(self._trace(usual), self._trace(odd)):
            return False
        # And a band of values, such as ages from 18 to 30, hides it at those too.
        with suppress(jax.errors.JAXTypeError):  # `declare` reports a model that cannot be traced.
            formulas, context = Formulas(self._run_strictly, usual), symbols(usual)
            other = np.column_stack([context[:, :-1], symbols(usual[:, -1], seed=1)])
            return are_equal(formulas(context), formulas(other)) or not formulas.is_complete
        return True

    def reads_context(self, width: int) -> bool:
        with suppress(jax.errors.JAXTypeError):
            return any(Jaxpr.of(self._run_strictly, made_up_numbers(_ROWS, width)).inputs_of())
        return True

    def agree(self, one: int | None, other: int) -> bool:
        return _same(self._result(one), self._result(other))

    def _result(self, width: int | None) -> list[Array] | None:
        if width not in self._results:
            self._results[width] = self._trace(None if width is None else made_up_numbers(_ROWS, width))
        return self._results[width]

    def _trace(self, context: Array | None) -> list[Array] | None:
        try:
            return self._run_strictly(context)
        except Exception:  # Whatever is wrong at the right width is reported when the model is declared.
            return None

    def _run_strictly(self, context: Array | None) -> list[Array] | None:
        generator = np.random.default_rng(0)

        def source(name: str, latent: Latent) -> Array:
            self._sizes.update(latent.shape)
            return arbitrary_value(latent, generator)

        arm = np.arange(_ROWS) % self._n_arms
        trace = trace_model(self._model, self._n_arms, source, arm, context=context)
        leaves = jax.tree.leaves((trace.reward, trace.reward_scale, trace.expected_reward))
        return leaves if trace.reward_shape == (_ROWS,) else None


def _same(one: list[Array] | None, other: list[Array] | None) -> bool:
    if one is None or other is None or len(one) != len(other):
        return False
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(one, other, strict=True))
