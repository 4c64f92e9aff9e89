import numpy as np
import pytest
from scipy import special

from probbandit.posterior.tails import sample_moments

SHAPE = (4096, 200)


def rare_and_wide(rng, share):
    return rng.normal(size=SHAPE) * np.where(rng.random(SHAPE) < share, 2, 0.05)


@pytest.mark.parametrize(
    ("draw", "has_mean", "has_sd"),
    [
        (lambda rng: rng.normal(size=SHAPE), True, True),
        (lambda rng: rng.standard_t(6, SHAPE), True, True),
        (lambda rng: rng.exponential(size=SHAPE), True, True),
        (lambda rng: np.ones(SHAPE), True, True),
        (lambda rng: rare_and_wide(rng, 0.02), True, True),
        (lambda rng: special.expit(-abs(rng.normal(0, 10, SHAPE)) - rng.gumbel(size=SHAPE) - 2), True, True),
        (lambda rng: rng.standard_t(1.8, SHAPE), True, False),
        (lambda rng: rng.standard_cauchy(SHAPE), False, False),
        (lambda rng: rng.pareto(0.7, SHAPE), False, False),
    ],
)
def test_the_verdict_on_each_moment_is_right_nine_times_in_ten(draw, has_mean, has_sd):
    mean, sd = sample_moments(draw(np.random.default_rng(0)))
    assert (np.isfinite(mean) == has_mean).mean() > 0.9
    assert (np.isfinite(sd) == has_sd).mean() > 0.9
