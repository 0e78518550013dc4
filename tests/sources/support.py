"""What the tests of PyTorch models share."""

import copy
import itertools

import torch
from torch import nn

import halfpixel
from tests.support import assert_close, session


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x)


def every_size(declaration):
    ranges = {name: range(variable.low, variable.high + 1) for name, variable in declaration.variables.items()}
    return [dict(zip(ranges, values, strict=True)) for values in itertools.product(*ranges.values())]


def assert_same(model, result, sizes=None, tolerance=2e-5, remembers_sizes=False):
    """The graph gives what PyTorch gives at these sizes, or else at every declared one."""
    loaded = session(result)
    for values in sizes or every_size(result.declaration):
        inputs = result.declaration.seeded_inputs(values, seed=1)
        with torch.no_grad():
            called = copy.deepcopy(model) if remembers_sizes else model
            outputs = called.eval()(*map(torch.from_numpy, (x.copy() for x in inputs.values())))
        wanted = [y.numpy() for y in torch.utils._pytree.tree_leaves(outputs) if torch.is_tensor(y)]
        for found, y in zip(loaded.run(None, inputs), wanted, strict=True):
            assert_close(found, y, tolerance * max(1, abs(y).max(initial=0)), values)


def exact(model, shapes, **options):
    """Converts, matches PyTorch at every declared size, and builds."""
    model = model if isinstance(model, nn.Module) else Lambda(model)
    result = halfpixel.to_tensorrt(model, shapes=shapes, **options).onnx
    assert_same(model, result)
    return result
