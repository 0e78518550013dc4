"""python -m benchmarks.fit_costs: fit the planner's prices to every layout of the benchmark's banded cases."""

from dataclasses import astuple, fields

import numpy as np
import onnx_ir as ir

from benchmarks import cases
from benchmarks.measuring import fastest, on_one_thread
from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.plan import Band, Plan, TableSource
from halfpixel.convert.planning import costs, planner
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import new_model
from halfpixel.graph.values import typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.runtimes.targets import ONNXRUNTIME

counts, times, groups = [], [], []
for number, case in enumerate(case for case in (*cases.BICUBIC, *cases.ANTIALIASED) if not case.varies):
    resize = parse_descriptor(case.descriptor).resize()
    typical = planner.typical_of(resize)
    for steps in costs.layouts(
        [Band(axis, TableSource.CONSTANT) for axis in resize.axes], ONNXRUNTIME, keeps_order=False
    ):
        builder, x = NodeBuilder("resize", 18), typed_value("x", resize.input)
        y = emit(Plan(resize, costs.chunked(steps, typical, ONNXRUNTIME), ""), builder.tensor(x)).value
        model = ir.to_proto(new_model(ir.Graph([x], [y], nodes=builder.nodes, opset_imports={"": 18}, name="fit")))
        counts.append(astuple(costs.count(steps, typical)[0]))
        times.append(fastest(on_one_thread(model, case.input), rounds=5)[0] * 1e6)
        groups.append(number)

work, measured = np.array(counts), np.array(times)
# Least squares on the relative error, so that the large cases don't decide alone.
prices = np.linalg.lstsq(work / measured[:, None], np.ones(len(measured)), rcond=None)[0]
print({field.name: round(float(price), 2) for field, price in zip(fields(costs.Work), prices, strict=True)})
members = [np.array(groups) == group for group in set(groups)]
regrets = [measured[own][np.argmin(work[own] @ prices)] / measured[own].min() for own in members]
error = np.median(np.abs(work @ prices / measured - 1))
print(f"median error {error:.0%}; its picks take up to {max(regrets):.2f} times the best")
