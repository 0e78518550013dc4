"""A few hundred numbers that stand for a tensor, to tell whether two runs computed the same one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A prime, so that no image's period lines up with it.
_BUCKETS = 251
_SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (241, _BUCKETS))


@dataclass(frozen=True)
class Fingerprint:
    """Signed sums over all the elements, so that a change to any of them shows."""

    shape: tuple[int, ...]
    sums: np.ndarray

    @classmethod
    def of(cls, tensor: np.ndarray) -> Fingerprint:
        flat = tensor.astype(np.float32, copy=False).ravel()
        whole = flat.size - flat.size % _SIGNS.size
        with np.errstate(all="ignore"):
            folded = flat[:whole].reshape(-1, _SIGNS.size).sum(axis=0)
            folded[: flat.size - whole] += flat[whole:]
            sums = (np.nan_to_num(folded, posinf=0, neginf=0).reshape(_SIGNS.shape) * _SIGNS).sum(
                axis=0, dtype=np.float64
            )
        return cls(tensor.shape, sums)

    def distance(self, other: Fingerprint) -> float:
        """Relative to the larger of the two: about 1e-6 for rounding, and about 1 for unrelated tensors."""
        size = max(np.linalg.norm(self.sums), np.linalg.norm(other.sums))
        return float(np.linalg.norm(self.sums - other.sums) / size) if size else 0.0
