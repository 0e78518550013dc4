"""Our own rules, which take the place of PyTorch's wherever those would hold for some sizes or values only."""

from functools import partial

from halfpixel.sources.torch.aten import (
    arithmetic,
    attention,
    data_dependent,
    factories,
    indexing,
    layers,
    matrices,
    ordering,
    pooling,
    resizes,
    scans,
    scattering,
    views,
)
from halfpixel.sources.torch.aten.recorder import Rule
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator

_OPERATOR_RULES: dict[Operator, Rule] = {}
# For the functions whose Python bindings would freeze a size before any operator is reached.
FUNCTION_RULES: dict[Function, Rule] = {}
for _module in (attention, data_dependent, factories, indexing, pooling, resizes, views):
    _OPERATOR_RULES |= _module.RULES
    FUNCTION_RULES |= _module.FUNCTION_RULES
for _module in (arithmetic, layers, matrices, ordering, scans, scattering):
    _OPERATOR_RULES |= _module.RULES


def rule_for(operator: Operator) -> Rule | None:
    if operator.name() in data_dependent.RULES_BY_NAME:
        return partial(data_dependent.RULES_BY_NAME[operator.name()], operator)
    return _OPERATOR_RULES.get(operator)
