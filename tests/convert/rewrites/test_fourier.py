"""DFT, STFT and the windows. NumPy's FFT is the oracle, through ONNX's reference."""

import numpy as np
import pytest

import halfpixel
from tests.rewriting import normal, one_node, rewritten
from tests.support import operators

F32, S64 = np.float32, np.int64
KINDS = {
    "complex": (2, {}),
    "inverse": (2, {"inverse": 1}),
    "real": (1, {}),
    "one-sided": (1, {"onesided": 1}),
    "to reals": (2, {"inverse": 1, "onesided": 1}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [None, 6, 21])
@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, -2)])
def test_dft(kind, length, opset, axis):
    (parts, attributes), rng = KINDS[kind], np.random.default_rng(0)
    constants = {} if length is None else {"length": np.int64(length)}
    attributes = attributes | ({"axis": axis} if opset < 20 else {})
    model = one_node(
        "DFT", {"x": (F32, [2, "H", "W", parts])}, [(F32, 4)], constants=constants, opset=opset, **attributes
    )
    trials = [(normal(rng, 2, h, w, parts),) for h, w in [(2, 2), (16, 7), (13, 100)]]
    shapes = f"f32[2,2..100,2..100,{parts}]" if (kind, length, opset) == ("to reals", None, 17) else None
    rewritten(model, trials, shapes=shapes, gone=["DFT"], by_reference=True)


def test_longest_dft_is_accurate_and_small():
    model = one_node("DFT", {"x": (F32, [1, 4096, 1])}, [(F32, 3)], onesided=1)
    result = rewritten(model, [(normal(np.random.default_rng(0), 1, 4096, 1),)], by_reference=True)
    assert result.model.ByteSize() < 100_000


def test_longer_dft_stays_with_the_cause():
    result = halfpixel.to_onnx(one_node("DFT", {"x": (F32, [1, "N", 2])}, [(F32, 3)]), shapes="f32[1,8..5000,2]")
    assert operators(result) == ["DFT"]
    assert "length of 5000 is above 4096" in result.notes[0]


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft_with_a_window_that_is_an_input(onesided):
    rng, inputs = np.random.default_rng(0), {"x": (F32, ["B", "T", 1]), "window": (F32, [12])}
    settings = {"constants": {"step": np.int64(5)}, "order": ["x", "step", "window"], "onesided": onesided}
    trials = [(normal(rng, b, t, 1), normal(rng, 12)) for b, t in [(1, 12), (3, 51)]]
    shapes = ["f32[1..3,12..60,1]", "f32[12]"] if onesided else None
    rewritten(one_node("STFT", inputs, [(F32, 4)], **settings), trials, shapes=shapes, gone=["STFT"])


@pytest.mark.parametrize("window", ["BlackmanWindow", "HammingWindow", "HannWindow"])
@pytest.mark.parametrize("attributes", [{}, {"periodic": 0}])
def test_window(window, attributes):
    model = one_node(window, {"n": (S64, [])}, [(F32, 1)], **attributes)
    result = halfpixel.to_onnx(model, shapes="s64[] in 8..64")
    assert window not in operators(result)
    assert halfpixel.check(model, result, target="onnxruntime").passed
