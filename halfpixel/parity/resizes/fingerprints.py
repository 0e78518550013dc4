"""A few hundred numbers that stand for a tensor, to tell whether two runs computed the same one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Primes, so that no image's period lines up with them.
_BUCKETS = 251
_TERMS_PER_BUCKET = 241
# From the legacy generator, whose stream NumPy keeps for good, since recordings hold fingerprints.
_SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (_TERMS_PER_BUCKET, _BUCKETS))
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Fingerprint:
    """A tensor's shape, and sums of its elements under fixed random signs. Every element is in one of the sums."""

    shape: tuple[int, ...]
    sums: np.ndarray

    @classmethod
    def of(cls, tensor: np.ndarray) -> Fingerprint:
        """Fold the elements onto one block of the size of the signs, and sum each column of it with its signs."""
        flat = tensor.astype(np.float32, copy=False).ravel()
        if flat.size < _SIGNS.size:
            # Only the rows of the signs that it reaches matter.
            block = np.zeros(-(-flat.size // _BUCKETS) * _BUCKETS, np.float32)
            block[: flat.size] = flat
            return cls(tensor.shape, _signed_sums(block))
        left_over = flat.size % _SIGNS.size
        in_whole_blocks = flat.size - left_over
        with np.errstate(all="ignore"):
            block = flat[:in_whole_blocks].reshape(-1, _SIGNS.size).sum(axis=0)
            block[:left_over] += flat[in_whole_blocks:]
        return cls(tensor.shape, _signed_sums(block))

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


def _signed_sums(block: np.ndarray) -> np.ndarray:
    rows = np.where(np.isfinite(block), block, 0).reshape(-1, _BUCKETS)
    return np.asarray((rows * _SIGNS[: len(rows)]).sum(axis=0, dtype=np.float64))


def nearest_of(sought: Sequence[Fingerprint], among: Sequence[Fingerprint]) -> list[int]:
    """For each one that is sought, the position of the first nearest among those with as many elements."""
    nearest = np.zeros(len(sought), int)
    sought_by_size, among_by_size = _by_size(sought), _by_size(among)
    for size, rows in sought_by_size.items():
        # Equal tensors count once, so that rounding doesn't choose between them.
        positions = np.array(list({among[at].sums.tobytes(): at for at in reversed(among_by_size[size])}.values()))
        others = np.array([among[at].sums for at in positions])
        half_squares = np.sum(others**2, axis=1) / 2
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = rows[start : start + _ROWS_AT_ONCE]
            products = np.array([sought[row].sums for row in block]) @ others.T
            nearest[block] = positions[np.argmin(half_squares - products, axis=1)]
    return list(nearest.tolist())


def _by_size(fingerprints: Sequence[Fingerprint]) -> dict[int, list[int]]:
    positions = defaultdict(list)
    for position, fingerprint in enumerate(fingerprints):
        positions[math.prod(fingerprint.shape)].append(position)
    return positions
