"""What the tests share. The runtimes are used directly here, and not through the product."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper

import halfpixel
from halfpixel.cli import main
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.runtimes.gpu import gpu
from halfpixel.sources.descriptor import oracle

ROOT = Path(__file__).parents[1]
SEGMENTER = f"{ROOT / 'fixtures' / 'segmenter.py'}:build"
SCALES = [0.3, 0.5, 0.6, 0.7, 1.04, 1.3, 1.5, 2.0, 2.04, 2.5, 3.0]
ANTIALIAS = {"framework": "torch", "input": "f32[1,3,37,37]", "size": [30, 30], "mode": "bicubic", "antialias": True}
without_gpu = pytest.mark.skipif(gpu() is not None, reason="this is about machines without a GPU")


def noise(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, shape, np.uint8) if dtype == np.uint8 else rng.random(shape).astype(dtype)


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(
        getattr(model, "model", model).SerializeToString(), options, ["CPUExecutionProvider"]
    )


def run(model, *inputs):
    loaded = model if isinstance(model, onnxruntime.InferenceSession) else session(model)
    outputs = loaded.run(None, {info.name: np.asarray(x) for info, x in zip(loaded.get_inputs(), inputs, strict=True)})
    return outputs[0] if len(outputs) == 1 else outputs


def operators(model):
    return [node.op_type for node in getattr(model, "model", model).graph.node if node.op_type != "Constant"]


def assert_close(found, wanted, tolerance=2e-5, about=""):
    wanted = np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), about
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=0, atol=tolerance, err_msg=str(about))


def assert_matches_framework(descriptor, target="tensorrt", tolerance=2e-5, extra_shapes=0, levels=0):
    """The graph gives what the real framework gives: within `tolerance` on filtered floats, and else bit for bit.

    Pass `levels=1` only for integers of which "How exact uint8 is" in docs/preprocessing.md promises no more.
    """
    result, call = halfpixel.to_onnx(descriptor, target=target), parse_descriptor(descriptor)
    assert oracle.is_runnable(call), descriptor
    onnx.checker.check_model(result.model, full_check=True)
    declaration, rng, loaded = result.declaration, random.Random(0), session(result)
    anywhere = [
        {name: rng.randint(v.low, v.high) for name, v in declaration.variables.items()} for _ in range(extra_shapes)
    ]
    for values in declaration.samples() + anywhere:
        (x,) = declaration.seeded_inputs(values, seed=1).values()
        wanted = oracle.run(call, x)
        if wanted.dtype.kind != "f":
            allowed = levels
        elif call.resize().only_copies:
            allowed = 0
        else:
            allowed = tolerance
        assert_close(run(loaded, x), wanted, allowed, (descriptor, x.shape))
    return result


def cases(draw, count, seed=0):
    rng = random.Random(f"{draw.__name__}/{seed}")
    return [draw(rng) for _ in range(count)]


def shape(dtype, *dims):
    return f"{dtype}[{','.join(map(str, dims))}]"


def lengths(rng, count, largest=70):
    return [rng.choice([1, 2, 3]) if rng.random() < 0.1 else rng.randint(4, largest) for _ in range(count)]


def onnx_model(nodes, inputs, outputs, constants=None, opset=18, functions=(), domains=()):
    """`inputs` and `outputs` map names to float32 shapes, or to (type, shape)."""

    def infos(ends):
        typed = {name: end if isinstance(end, tuple) else (onnx.TensorProto.FLOAT, end) for name, end in ends.items()}
        return [helper.make_tensor_value_info(name, *end) for name, end in typed.items()]

    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "theirs", infos(inputs), infos(outputs), weights)
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def mistranslate_exp(monkeypatch, factor):
    """Have PyTorch's `exp` converted wrongly by this factor."""
    from halfpixel.sources.torch.internals import torchlib

    own = torchlib.translation_of

    def translation_of(operator, *args, **kwargs):
        translate = own(operator, *args, **kwargs)
        return (lambda x: translate(x) * factor) if str(operator) == "aten.exp.default" else translate

    monkeypatch.setattr(torchlib, "translation_of", translation_of)


def command(*arguments, cwd=None, blocked=(), before=""):
    """The command line in a process of its own, in which the `blocked` modules are not installed."""
    start = f"import sys; sys.modules.update(dict.fromkeys({list(blocked)})); {before}\n"
    start += "from halfpixel.cli import main; main()"
    return subprocess.run([sys.executable, "-c", start, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def invoke(*arguments):
    """The command line in this process, with click's result."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def command_here(*arguments, cwd):
    """As `command`, but in this process, which has PyTorch imported already."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cwd)
        patch.setattr(sys, "path", list(sys.path))
        done = invoke(*arguments)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def parsed(text, opset=18):
    """A model from ONNX's own text form."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
