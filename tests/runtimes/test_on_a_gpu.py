"""What only a real GPU can show."""

import pytest

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import ANTIALIAS, SEGMENTER, parsed

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_engine_matches_and_so_does_each_resize_alone(precision):
    engine = halfpixel.to_tensorrt(SEGMENTER, shapes="f32[1,3,60..100,60..100]", precision=precision)
    report = assert_parity(SEGMENTER, engine, require_gpu=True)
    assert {resize.status for resize in report.backends[0].resizes} == {"passed"}


def test_lone_engine_with_a_size_a_scalar_and_fp16_ends(tmp_path):
    model = parsed("""g (float16[1,1,4,4] x, float16 gain, int64[4] size) => (float16[1,1,h,w] y) {
        scaled = Mul(x, gain)
        y = Resize<mode="linear">(scaled, "", "", size) }""")
    halfpixel.to_tensorrt(model, shapes={"size": "s64[4] in (1,1,3..9,3..9)"}).save(tmp_path / "a.engine")
    assert_parity(model, tmp_path / "a.engine", require_gpu=True)


def test_graph_for_the_cuda_provider():
    onnxruntime = pytest.importorskip("onnxruntime")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("no CUDA provider")
    call = {"framework": "onnx", "input": "f32[1,26,31,3]", "sizes": [1, 40, 17, 3], "mode": "linear"}
    assert_parity(call, halfpixel.to_onnx(call, target="onnxruntime"), require_gpu=True)


def test_damaged_engine_is_named(tmp_path):
    (tmp_path / "a.engine").write_bytes(halfpixel.to_tensorrt(ANTIALIAS).path.read_bytes()[:500])
    report = halfpixel.check(ANTIALIAS, tmp_path / "a.engine")
    assert (report.status, "build it again" in report.cause) == ("not run", True)
