"""Rules for inverses, which become ONNX Runtime's Inverse. A graph makes no check that a matrix has one."""

from typing import Any

import torch

from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten


def _inverse(x: TracedTensor) -> Any:
    return record(aten.linalg_inv.default, x, result=x.value.meta.resized(x.value.meta.shape))


def _solve(matrix: TracedTensor, other: TracedTensor, *, left: bool = True) -> Any:
    if other.ndim == 1 or other.value.meta.shape == matrix.value.meta.shape[:-1]:
        return (_inverse(matrix) @ other.unsqueeze(-1)).squeeze(-1)
    return _inverse(matrix) @ other if left else other @ _inverse(matrix)


def _with_status(result: torch.Tensor, matrix: TracedTensor) -> Any:
    """LAPACK's status says at which row a matrix turned out singular. Here it is 1 for any."""
    return result, (~_inverse(matrix).isfinite()).flatten(-2).any(-1).to(torch.int32)


RULES: dict[Operator, Rule] = {
    aten.linalg_inv.default: _inverse,
    aten.inverse.default: _inverse,
    aten.linalg_inv_ex.default: lambda x, check_errors=False: _with_status(_inverse(x), x),
    aten.linalg_solve.default: _solve,
    aten.linalg_solve_ex.default: lambda a, b, left=True, check_errors=False: _with_status(_solve(a, b, left=left), a),
}
