import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from numpyro.distributions import biject_to, constraints

from probbandit.structure import compiled, uncompiled
from probbandit.structure.interpreter import Interpreter
from probbandit.structure.jaxprs import Jaxpr
from tests.support import compilations

X = np.random.default_rng(0).uniform(0.1, 2, (3, 4))
PLACES = np.array([2, 0, 2, 1])
IN_NUMPY = {
    "curves": lambda x: jnp.log1p(x) * jnp.expm1(-x) ** 3 / x**0.3 + jnp.tanh(x) + x**-2,
    "special": lambda x: special.gammaln(x) + special.expit(x),
    "branches": lambda x: jnp.where((x > 1) & ~(x > 1.5), jnp.clip(x, 0, 1.2), -abs(x - 0.5)),
    "reductions": lambda x: jax.nn.softmax(x, 0).max(1) + special.logsumexp(x) + x.var() + x.cumsum(1)[:, 2],
    "moves": lambda x: jnp.concatenate([x.T[::-1].reshape(2, 6), jnp.tile(x[0, ::2], (2, 3))])[:, 1::2],
    "square moves": lambda x: x[:, :3].T * x[::-1, 1:],
    "parts": lambda x: jnp.stack([jnp.split(x, [1], 1)[1][0], *x[:, :3]]),
    "products": lambda x: jnp.einsum("ij,kj,k->ik", x, x, x[:, 0]),
    "fixed lookups": lambda x: x[PLACES] * x[PLACES, PLACES] + x[:, PLACES[::-1]].sum(0),
    "moving lookups": lambda x: x[(x[0] * 1.4).astype(int)],
    "batched lookups": lambda x: jax.vmap(lambda row, at: row[at])(x, PLACES[:3]),
    "past the end": lambda x: jnp.take(x, PLACES + 2, axis=1, fill_value=7) + x[PLACES[:3] + 2],
    "a simplex": biject_to(constraints.simplex),
    "whole numbers": lambda x: x * ((x * 9).astype(np.int32) % 4 + (x > 1).sum(0)),
}
IN_JAX = {
    "bits": lambda x: special.ndtr(x) + special.erf(x),
    "a moving slice": lambda x: x[1, (x[0, 0] > 1) * 2] * x[(x[0, 1] > 0) * 5],
    "sorting": lambda x: jnp.sort(x, 1) * x,
    "a loop": lambda x: lax.scan(lambda total, row: (total * row, total), x[0], x)[1],
    "whole division": lambda x: x * lax.div((x * 9).astype(int) - 9, 2),
    "a key": lambda x: x * jax.random.normal(jax.random.key(0), x.shape),
}


@pytest.mark.parametrize("name", IN_NUMPY | IN_JAX)
def test_values_and_gradients_are_those_of_xla(name):
    def function(x):
        value, pull_back = jax.vjp((IN_NUMPY | IN_JAX)[name], jnp.asarray(x))
        return value, *pull_back(jnp.sin(value))

    interpreter = Interpreter(Jaxpr.of(function, X))
    assert interpreter.needs_jax == (name in IN_JAX)
    with jax.enable_x64(True):
        with uncompiled():
            step_by_step = function(X)
        expected = jax.jit(function)(X)
    for results in (interpreter(X), step_by_step):
        for found, own in zip(results, expected, strict=True):
            np.testing.assert_allclose(np.asarray(found), np.asarray(own), 1e-11, 1e-13, strict=True)


def test_uncompiled_code_gets_the_arrays_that_jax_would_give():
    def work():
        single = jnp.arange(17, dtype=np.float32)
        return jnp.exp(0.5) * single, (single > 3).sum(), jnp.stack([single, single]).sum(0) ** 2

    with jax.enable_x64(True):
        with compilations() as names, uncompiled():
            found = work()
        assert not names
        with compilations() as names, uncompiled(), compiled():
            expected = work()
        assert names
    for one, other in zip(found, expected, strict=True):
        assert isinstance(one, jax.Array)
        np.testing.assert_allclose(np.asarray(one), np.asarray(other), 1e-6, strict=True)
