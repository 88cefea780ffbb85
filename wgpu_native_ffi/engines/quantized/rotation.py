"""A random rotation in O(dim) steps. shaders/quantize/rotate.wgsl computes the same."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import round_up

BLOCK = 32
# After two rounds a spiky vector of 1,536 dimensions still has half as much error again as after a dense
# rotation. After three it has the same.
ROUNDS = 3
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * 5) / np.sqrt(BLOCK)


def rotated_dim(dim: int) -> int:
    return round_up(dim, BLOCK)


class Rotation(NamedTuple):
    """A round takes ``signs * x[permutation]``, and applies a Hadamard transform to each block of that."""

    permutations: NDArray[np.uint32]
    signs: NDArray[np.int8]

    @staticmethod
    def drawn(dim: int, random: np.random.Generator) -> Rotation:
        columns = np.tile(np.arange(rotated_dim(dim), dtype=np.uint32), (ROUNDS, 1))
        return Rotation(
            random.permuted(columns, axis=1), random.choice(np.array([-1, 1], "i1"), columns.shape)
        )

    @property
    def dim(self) -> int:
        return int(self.permutations.shape[1])

    def is_valid(self) -> bool:
        return bool(
            (np.sort(self.permutations) == np.arange(self.dim)).all() and (abs(self.signs) == 1).all()
        )

    def of(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """The vectors, padded with zeros and rotated, in their own float32 or float64."""
        x, hadamard = (
            np.pad(vectors, ((0, 0), (0, self.dim - vectors.shape[1]))),
            _HADAMARD.astype(vectors.dtype),
        )
        for permutation, signs in zip(self.permutations, self.signs, strict=True):
            x = x.take(permutation, axis=1)
            x *= signs
            x = (x.reshape(-1, BLOCK) @ hadamard).reshape(x.shape)
        return x
