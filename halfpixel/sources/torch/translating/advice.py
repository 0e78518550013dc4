"""What to write in the place of an operator that has no ONNX form."""

from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.internals.dispatch import Operator

_ON_HOST = "compute it outside the model, and give the result as an input"
_FACTORISATIONS = ("svd", "eig", "qr", "cholesky", "lu", "lstsq", "pinv", "slogdet", "matrix_exp", "triangular")
# By a part of the operator's name.
_ADVICE = {
    "adaptive_max_pool": "only its maxima convert; for indices, use max_pool2d with a fixed window",
    "mode": "for class numbers, write one_hot(x, classes).sum(0).argmax(-1)",
    "histc": "give min and max, or write it with bucketize and scatter_add",
    "erf_inv": "write a polynomial for the range that you need",
    "pdist": "use cdist",
    **dict.fromkeys(_FACTORISATIONS, f"inv, solve and det convert; else {_ON_HOST}"),
}


def advice_on(operator: Operator) -> str:
    name = f"_{name_of(operator)}"
    fitting = (advice for part, advice in _ADVICE.items() if f"_{part}" in name)
    return next(fitting, f"write it from other operators, or {_ON_HOST}")
