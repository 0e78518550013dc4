"""A few hundred numbers that stand for a tensor, to tell whether two runs computed the same one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Primes, so that no image's period lines up with them.
_BUCKETS = 251
_TERMS_PER_BUCKET = 241
# From the legacy generator, whose stream NumPy keeps for good, since recordings hold fingerprints.
_SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (_TERMS_PER_BUCKET, _BUCKETS))


@dataclass(frozen=True)
class Fingerprint:
    """A tensor's shape, and sums of its elements under fixed random signs. Every element is in one of the sums."""

    shape: tuple[int, ...]
    sums: np.ndarray

    @classmethod
    def of(cls, tensor: np.ndarray) -> Fingerprint:
        """Fold the elements onto one block of the size of the signs, and sum each column of it with its signs."""
        flat = tensor.astype(np.float32, copy=False).ravel()
        left_over = flat.size % _SIGNS.size
        in_whole_blocks = flat.size - left_over
        with np.errstate(all="ignore"):
            block = flat[:in_whole_blocks].reshape(-1, _SIGNS.size).sum(axis=0)
            block[:left_over] += flat[in_whole_blocks:]
            finite = np.nan_to_num(block, posinf=0, neginf=0)
            signed = finite.reshape(_SIGNS.shape) * _SIGNS
            sums = signed.sum(axis=0, dtype=np.float64)
        return cls(tensor.shape, sums)

    def distance(self, other: Fingerprint) -> float:
        """How far apart the two are, relative to the larger: about 1e-6 for rounding, about 1 for unrelated tensors."""
        size = max(np.linalg.norm(self.sums), np.linalg.norm(other.sums))
        if size == 0:
            return 0.0
        return float(np.linalg.norm(self.sums - other.sums) / size)

    def cosine(self, other: Fingerprint) -> float:
        """About the cosine similarity of the two tensors."""
        lengths = np.linalg.norm(self.sums) * np.linalg.norm(other.sums)
        return float(self.sums @ other.sums / lengths) if lengths else 0.0
