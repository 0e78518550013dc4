"""What the audit says of forms that a recent parser takes."""

import numpy as np
import pytest
from onnx import numpy_helper

import halfpixel
from halfpixel.limits import MAX_SHAPE_TENSOR
from tests.support import noise, parsed, run, session


def warnings_on(model):
    report = halfpixel.check(model, model)
    return [finding.cause for backend in report.backends for finding in backend.findings]


@pytest.mark.parametrize(
    ("node", "version"),
    [
        ('y = ScatterND<reduction="none">(x, rows, x)', "10.9"),
        ('y = Einsum<equation="...ij->...ji">(x)', "10.12"),
        ("y = Pow(x, two)", "10.8"),
    ],
)
def test_warning_has_the_version_and_a_repair_removes_it(node, version):
    model = parsed(f"g (float[2,2] x) => (float[2,2] y) <int64[2,1] rows = {{1, 0}}, int64 two = {{2}}> {{ {node} }}")
    (warning,) = warnings_on(model)
    assert f"(since {version}), and TensorRT 10.3" in warning
    assert not warnings_on(halfpixel.to_onnx(model).model)


def test_tensorrt_rtx_is_known_not_to_build_non_max_suppression():
    model = parsed("""g (float[1,9,4] boxes, float[1,1,9] scores) => (int64[?,3] kept) <int64[1] most = {5}> {
        kept = NonMaxSuppression(boxes, scores, most)
    }""")
    (warning,) = warnings_on(model)
    assert "TensorRT-RTX has no NonMaxSuppression, though TensorRT has" in warning


def test_table_of_sizes_is_stored_in_pieces_that_fit_a_shape_tensor():
    call = {"framework": "torch", "input": "f32[1,1,20..9000]", "scale_factor": 0.7, "recompute_scale_factor": True}
    result = halfpixel.to_onnx(call)
    constants = [node.attribute[0].t for node in result.model.graph.node if node.op_type == "Constant"]
    assert max(numpy_helper.to_array(tensor).size for tensor in constants) == MAX_SHAPE_TENSOR
    lengths = [*range(20, 9000, 10), *np.random.default_rng(0).integers(20, 9000, 50).tolist()]
    loaded = session(result)
    assert [run(loaded, noise(1, 1, n)).shape[2] for n in lengths] == [int(n * 0.7) for n in lengths]
