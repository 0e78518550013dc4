"""What a graph and its subgraphs share while they are written."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
import torch

from halfpixel.graph import markers
from halfpixel.graph.editing import new_model
from halfpixel.graph.inferred import LARGEST_KEY
from halfpixel.graph.operators import Location, MarkedOperator
from halfpixel.graph.size_nodes import NUMPY_TYPES
from halfpixel.sizes.formulas import Formula, Size, bounds_of, type_of
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.examples import as_array
from halfpixel.sources.torch.internals import torchlib
from halfpixel.sources.torch.translating.marking import ResizeReader
from halfpixel.sources.torch.values import TensorMeta, meta_of


def as_scalar(value: ir.Value, size: Size) -> ir.Value:
    value.dtype, value.shape = ir.DataType.from_numpy(np.dtype(NUMPY_TYPES[type_of(size)])), ir.Shape([])
    return value


class MainGraph:
    """What the graph and its subgraphs share: weights, sizes, names and markers."""

    def __init__(self, path: BranchPath, weight_names: Mapping[int, str], opset: int) -> None:
        self.model = new_model(ir.Graph([], [], nodes=[], opset_imports={"": torchlib.OPSET}, name="main_graph"))
        self.path = path
        self.opset = opset
        self.ledger = markers.Ledger[MarkedOperator]()
        self.resizes = ResizeReader(path)
        self.sizes: dict[Formula, ir.Value] = {}
        self.first_readers: dict[Formula, Location] = {}
        # Why some steps have no nodes: each cause once, in order.
        self.refusals: dict[str, None] = {}
        self._weight_names = weight_names
        self._weights: dict[int, ir.Value] = {}
        self._recorder = torchlib.NodeRecorder(opset, self.model.functions)
        self._dim_names: dict[Formula, str] = {}
        self._name_counts: Counter[str] = Counter()

    def fresh_name(self, stem: str) -> str:
        self._name_counts[stem] += 1
        return stem if self._name_counts[stem] == 1 else f"{stem}_{self._name_counts[stem] - 1}"

    def annotate(self, value: ir.Value, meta: TensorMeta) -> ir.Value:
        """Give a value its type and shape. A complex tensor is a real one with a last axis for the two parts."""
        dims = [
            self._dim_names.setdefault(n, f"s{len(self._dim_names)}") if isinstance(n, Formula) else n
            for n in meta.shape
        ]
        is_complex = meta.dtype.is_complex
        value.dtype = torchlib.onnx_type(meta.dtype.to_real() if is_complex else meta.dtype)
        value.shape = ir.Shape([*dims, 2] if is_complex else dims)
        bounds = [bounds_of(length)[1] for length in meta.shape]
        value.meta[LARGEST_KEY] = [
            int(bound) if math.isfinite(bound) else None for bound in (*bounds, *[2] * is_complex)
        ]
        return value

    def weight(self, tensor: torch.Tensor) -> ir.Value:
        if id(tensor) not in self._weights:
            name = self.fresh_name(self._weight_names.get(id(tensor), "constant"))
            value = self._weights[id(tensor)] = self.annotate(self._recorder.value(name), meta_of(tensor))
            real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
            value.const_value = ir.Tensor(as_array(real.contiguous()), name=name)
            self.model.graph.register_initializer(value)
        return self._weights[id(tensor)]

    def size(self, size: Formula, reader: Location) -> ir.Value:
        if size not in self.sizes:
            value = self.sizes[size] = self._recorder.value(self.fresh_name("size"))
            as_scalar(value, size)
            self.first_readers[size] = reader
        return self.sizes[size]
