"""Tables for one decision or one reward at a time, kept so that a live bandit seldom calls JAX.

A live row is [1, context, reward].
"""

from collections.abc import Iterable

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.engines.gaussian.gaussians import Gaussians, loadings
from probbandit.structure import LatentGaussian
from probbandit.structure.predictors import Predictors, Table

_MOST_KEPT_VALUES = 10_000_000


class Decision:
    """The arms' predictors at one node and one value of the keys. It follows the Gaussian as that changes."""

    def __init__(self, table: Table, own: NumpyArray, shared: NumpyArray) -> None:
        local, block, self._n_own = table.local[0], table.block[0], own.shape[1]
        self._knowns = table.knowns[0].transpose(2, 0, 1) if table.knowns.size else None
        blocks, slot = np.unique(block, return_inverse=True)
        self._slot = slot if 1 < len(blocks) < len(block) else None
        self._block = None if len(blocks) == 1 or (np.diff(block) == 1).all() else block
        self._own = own[blocks[0] : blocks[-1] + 1] if self._block is None else own
        self._shared, self._size = shared if len(shared) > 1 else None, (len(blocks), own.shape[2])
        # Most often the arms differ only in their block, so one vector serves them all.
        self._is_one_vector = local.shape[1] == 1 and len(blocks) == len(block) and (local == local[0]).all()
        self._shape = local[:, :, 0].shape
        self._local = np.moveaxis(local[:1] if self._is_one_vector else local, 2, 0).reshape(
            local.shape[2], -1
        )
        by_weight = self._own.swapaxes(0, 1)
        is_flat = by_weight.flags.c_contiguous and self._block is None and self._n_own
        self._flat = by_weight.reshape(self._n_own, -1) if is_flat else None
        self.n_values = self._local.size + table.knowns.size

    def draw(self, linear: NumpyArray, generator: np.random.Generator) -> list[NumpyArray]:
        """What the worth's expression takes, by arm."""
        n_own, own = self._n_own, self._own if self._block is None else self._own[self._block]
        local = (linear if self._knowns is None else linear[: len(self._local)]).dot(self._local)
        shared = None
        if self._shared is not None:
            (variates := generator.standard_normal(len(self._shared)))[-1] = 1.0
            shared = self._shared.dot(variates)
        if self._is_one_vector:
            terms = local[:n_own]
            through = terms @ own if self._flat is None else terms.dot(self._flat).reshape(self._size)
            loading = through[:, :n_own]
            drawn = np.sqrt(np.vecdot(loading, loading)) * generator.standard_normal(len(own))
            if shared is None:
                drawn = drawn + through[:, -1]
                drawn = drawn + offset if (offset := local.item(-1)) else drawn
            else:
                drawn += through[:, n_own:] @ shared
                drawn += local[n_own:].dot(shared)
            found = [drawn]
        else:
            local, variates = local.reshape(self._shape), generator.standard_normal(self._size)
            variates[:, n_own:] = 1.0 if shared is None else shared
            weights = np.matvec(own, variates if self._slot is None else variates[self._slot])
            found = list(
                (np.matvec(local[..., :n_own], weights) + local[..., n_own:] @ variates[0, n_own:]).T
            )
        return found if self._knowns is None else [*found, *self._knowns.dot(linear)]


class AtEveryNode:
    """The arms' one predictor at one value of the keys."""

    def __init__(self, tables: Iterable[Table]) -> None:
        vectors = []
        for table in tables:
            local, block = table.local[0, :, 0], table.block[0]
            self.n_arms, self.n_blocks = len(block), len(np.unique(block))
            is_one_vector = self.n_blocks == self.n_arms and (local == local[0]).all()  # As in `Decision`.
            vectors.append(local[:1].copy() if is_one_vector else local)
        self._local = np.stack(np.broadcast_arrays(*vectors))
        is_a_run = self.n_blocks == 1 or (np.diff(block) == 1).all()
        self._block, self.n_values = slice(block[0], block[-1] + 1) if is_a_run else block, self._local.size

    def loadings(self, linear: NumpyArray, gaussians: Gaussians) -> tuple[NumpyArray, NumpyArray]:
        """On the blocks' variates and on the shared ones, as nodes by arms by rows by those."""
        return loadings(linear @ self._local, gaussians.own[:, self._block], gaussians.shared)


class LiveTables:
    def __init__(self, model: LatentGaussian, position: NumpyArray, gaussians: Gaussians) -> None:
        """For the nodes of one run."""
        self._model, self._position, self._gaussians = model, position, gaussians
        self._decisions: dict[object, Decision] = {}
        self._predictors: dict[object, AtEveryNode] = {}
        self._rewards: dict[object, tuple[int, NumpyArray]] = {}
        self._n_kept = 0
        self._of_worth, self._of_likelihood = _columns(model.worth), _columns(model.likelihood)

    def draw(self, node: int, row: NumpyArray, generator: np.random.Generator) -> list[NumpyArray]:
        keys, linear = self._of_worth
        key = node if keys is None else (node, row[keys].tobytes())
        if (at := self._decisions.get(key)) is None:
            at = Decision(self._table(node, row), self._gaussians.own[node], self._gaussians.shared[node])
            self._make_room(at.n_values)
            self._decisions[key] = at
        return at.draw(row[linear], generator)

    def loadings(self, rows: NumpyArray) -> tuple[NumpyArray, NumpyArray, bool] | None:
        """As `AtEveryNode` gives them, and whether each arm has a block of its own rather than all one.

        None if neither is so, or worth does not rise with one predictor, or the rows differ in their keys.
        """
        keys, linear = self._of_worth
        if not self._model.worth.rises_with_predictor:
            return None
        if len(rows) > 1 and keys is not None and np.ptp(rows[:, keys], axis=0).any():
            return None
        key = None if keys is None else rows[0, keys].tobytes()
        if (at := self._predictors.get(key)) is None:
            at = AtEveryNode(self._table(node, rows[0]) for node in range(len(self._position)))
            self._make_room(at.n_values)
            self._predictors[key] = at
        if at.n_blocks not in (1, at.n_arms):
            return None
        return *at.loadings(rows[:, linear], self._gaussians), at.n_blocks == at.n_arms

    def _table(self, node: int, row: NumpyArray) -> Table:
        model, arms = self._model, np.arange(self._model.bound.n_arms)
        return model.worth.table(model.blocks, self._position[[node]], arms[None], row[None, None, 1:], True)

    def of_reward(self, arm: int, row: NumpyArray) -> tuple[int, NumpyArray]:
        """Its block; and for each node, its predictors' local vectors and then its known values."""
        keys, linear = self._of_likelihood
        key = arm if keys is None else (arm, row[keys].tobytes())
        if (found := self._rewards.get(key)) is None:
            model = self._model
            table = model.likelihood.table(
                model.blocks, self._position, np.array([[arm]]), row[None, None, 1:], True
            )
            local, knowns = table.local[:, 0].swapaxes(1, 2), table.knowns[:, 0]
            local = np.pad(
                local.reshape(*local.shape[:2], -1), [(0, 0), (0, knowns.shape[1] - local.shape[1]), (0, 0)]
            )
            values = np.concatenate([local, knowns], axis=2).swapaxes(0, 1).reshape(knowns.shape[1], -1)
            self._make_room(values.size)
            self._rewards[key] = found = table.block.item(0), values
        return found[0], row[linear].dot(found[1])

    def _make_room(self, n_values: int) -> None:
        self._n_kept += n_values + 200
        if self._n_kept > _MOST_KEPT_VALUES:
            self._decisions, self._predictors, self._rewards, self._n_kept = {}, {}, {}, n_values


def _columns(predictors: Predictors) -> tuple[NumpyArray | None, NumpyArray | slice]:
    """Of a live row: the keys, and the 1 with the linear ones. A slice is quicker, if there is one."""
    linear = np.append(0, predictors.linear + 1)
    is_start = (linear == np.arange(len(linear))).all()
    return predictors.keys + 1 if len(predictors.keys) else None, slice(len(linear)) if is_start else linear
