"""Find out whether its target takes a graph for which no engine was asked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.size_inputs import unbounded_inputs
from halfpixel.graph.traversal import all_nodes
from halfpixel.runtimes.onnxruntime import NoKernelError, OnnxRuntimeRunner
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions


@dataclass(frozen=True)
class TrialBuild:
    """What TensorRT made of a graph.

    Attributes:
        parsed: What its parser said.
        refusal: Why it doesn't take the graph. What only TensorRT-RTX lacks doesn't count.
        engine: The engine, where only a build could tell.
    """

    parsed: builder.Parsed
    refusal: RunnerError | None = None
    engine: EngineResult | None = None

    @classmethod
    def of(cls, onnx: OnnxResult, options: BuildOptions) -> TrialBuild | None:
        """None if TensorRT doesn't work on this machine, which a check reports."""
        try:
            return _tried(onnx, options)
        except UnavailableError:
            return None

    @property
    def warnings(self) -> list[builder.Refusal]:
        return [each for each in self.parsed.refusals if each.is_rtx_only]


def onnxruntime_refusal(onnx: OnnxResult) -> RunnerError | None:
    """Why ONNX Runtime doesn't load a graph, unless it may where the graph is deployed."""
    model = onnx.graph
    nodes = list(all_nodes(model))
    needs_library = any(node.domain and node.op_identifier() not in model.functions for node in nodes)
    # Only its GPU providers have bfloat16 kernels.
    needs_gpu = any(value.dtype == ir.DataType.BFLOAT16 for node in nodes for value in node.outputs)
    try:
        OnnxRuntimeRunner(model, optimises=False)
    except NoKernelError as error:
        return None if needs_library or needs_gpu else RunnerError(str(error))
    except UnavailableError:
        return None
    except RunnerError as error:
        return error
    return None


def _tried(onnx: OnnxResult, options: BuildOptions) -> TrialBuild:
    model, declaration = onnx.graph, onnx.declaration
    with onnx_files.on_disk(model) as path:
        parsed = builder.parse(model, path, options)
    causes: list[object] = [each for each in parsed.refusals if not each.is_rtx_only]
    # The parser takes a float that decides a size, and no builder does.
    unbounded = unbounded_inputs(model, declaration)
    causes += [text for name, text in unbounded.items() if not declaration.specs[name].dtype.is_index]
    if causes:
        return TrialBuild(parsed, _with_way_out(builder.refused(parsed.parser, causes)))

    # It takes any If too, and only a build shows whether the branches will do.
    has_profile = not unbounded and all(variable.high for variable in declaration.variables.values())
    if parsed.refusals or not has_profile or not any(node.op_type == "If" for node in all_nodes(model)):
        return TrialBuild(parsed)
    try:
        return TrialBuild(parsed, engine=EngineResult.build(onnx, replace(options, profiles=[declaration])))
    except UnavailableError:
        return TrialBuild(parsed)
    except RunnerError as error:
        return TrialBuild(parsed, _with_way_out(error))


def _with_way_out(error: RunnerError) -> RunnerError:
    return RunnerError(f"{error}\nIf the file is for ONNX Runtime, add --target onnxruntime")
