"""The interface through which families and policies get their randomness."""

from abc import ABC, abstractmethod

from probbandit.arrays import Array, Numbers, namespace


class Variates(ABC):
    """A source of independent variates. Each call returns a fresh array of `shape`.

    Parameters broadcast against `shape`, whose first axis is the arms.
    """

    shape: tuple[int, ...]

    @abstractmethod
    def resized(self, shape: tuple[int, ...]) -> Variates:
        """The same stream, giving arrays of another shape."""

    @abstractmethod
    def uniform(self) -> Array:
        """Uniform on the unit interval, never 0."""

    @abstractmethod
    def normal(self) -> Array: ...

    @abstractmethod
    def cosine(self) -> Array:
        """The cosine of a uniform angle."""

    @abstractmethod
    def log_gamma(self, concentration: Numbers) -> Array:
        """The log of a unit-rate gamma variate, which stays finite for tiny concentrations."""

    def gamma(self, concentration: Numbers) -> Array:
        """Unit-rate gamma, held far enough above zero that its reciprocal can be scaled."""
        logs = self.log_gamma(concentration)
        xp = namespace(logs)
        return xp.exp(xp.maximum(logs, -_log_ceiling(logs)))

    def dirichlet(self, concentration: Array) -> Array:
        """Probabilities along a new first axis, as in `concentration`."""
        logs = self.resized((len(concentration), *self.shape)).log_gamma(concentration)
        weights = namespace(logs).exp(logs - logs.max(axis=0))
        return weights / weights.sum(axis=0)

    @abstractmethod
    def beta(self, alpha: Numbers, beta: Numbers) -> Array: ...

    def polar(self) -> tuple[Array, Array]:
        """A standard normal pair's squared radius, and the cosine of its angle."""
        uniform = self.uniform()
        return -2 * namespace(uniform).log(uniform), self.cosine()

    def student_t(self, df: Numbers) -> Array:
        """Bailey's (1994) polar method, which needs two uniforms and no rejection."""
        radius, cosine = self.polar()
        xp = namespace(radius)
        return xp.sqrt(df * xp.expm1(xp.minimum(radius / df, _log_ceiling(radius)))) * cosine

    def coin(self, probability: Numbers) -> Array:
        """One toss for each decision, which all of its arms share."""
        return self.resized((1, *self.shape[1:])).uniform() <= probability


def _log_ceiling(like: Array) -> float:
    """Where draws from very vague priors are cut off, to leave room for arithmetic on them."""
    return 200.0 if like.dtype.itemsize == 8 else 40.0
