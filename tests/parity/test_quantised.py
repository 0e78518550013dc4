"""A quantised graph is held to what quantising can explain."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import halfpixel
from tests.parity.support import Function, exported
from tests.support import noise

pytestmark = pytest.mark.slow
SHAPE = (1, 3, 24, 24)


def network(seed=0, activation=nn.ReLU):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 12, 3, padding=1), activation(), nn.Conv2d(12, 12, 3, padding=1), activation()
    return nn.Sequential(*layers, nn.Conv2d(12, 2, 1)).eval()


@pytest.fixture
def files(tmp_path):
    for seed in range(4):
        np.save(tmp_path / f"{seed}.npy", noise(*SHAPE, seed=seed))
    return sorted(tmp_path.glob("*.npy"))


def in_int8(model, files, shapes=SHAPE):
    return halfpixel.to_onnx(model, shapes=shapes, precision="int8", calibration=files)


def by_onnxruntime(model, files, **options):
    """With that quantiser's defaults, which drop each Relu into an unsigned range."""
    feeds = iter([{"x": np.load(file)} for file in files])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)})
    folder = files[0].parent
    onnx.save(exported(model, SHAPE), folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", reader(), **options)
    return onnx.load(folder / "int8.onnx")


def checked(source, graph, files, **options):
    return halfpixel.check(source, graph, files, target="onnxruntime", **options)


@pytest.mark.parametrize("side", ["live", "recorded"])
@pytest.mark.parametrize("quantise", [in_int8, by_onnxruntime])
def test_small_correction_with_another_gain(files, quantise, side):
    def restorer(gain):
        net = network()
        return Function(lambda x: x[:, :2] + 0.2 * gain * net(x), net)

    source, given = (restorer(1), files) if side == "live" else (halfpixel.record(restorer(1), files), None)
    right, wrong = (checked(source, quantise(restorer(gain), files), given) for gain in (1, 1.3))
    assert (right.status, wrong.status) == ("passed", "failed"), right
    assert "which quantising doesn't explain" in wrong.cause


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU])
@pytest.mark.parametrize("options", [{}, {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}])
def test_file_from_onnx_runtimes_quantiser_passes(files, activation, options):
    model = network(activation=activation)
    model[0].weight.data *= 6
    report = checked(model, by_onnxruntime(model, files, **options), files)
    assert (report.passed, report.backends[-1].name.endswith("without its activations' Q/DQ")) == (True, True), report


def test_file_with_quantised_operators_has_only_its_figures(files):
    report = checked(
        network(), by_onnxruntime(network(), files, quant_format=quantization.QuantFormat.QOperator), files
    )
    assert (report.passed, "figures only" in report.notes[0]) == (True, True)


def test_fault_at_a_size_that_no_given_input_has(files):
    net = network()
    source, other = (Function(lambda x, k=k: net(x) * (k if x.shape[2] > x.shape[3] else 1), net) for k in (1, 1.1))
    shapes = "f32[1,3,16..40,16..40]"
    assert [checked(source, in_int8(model, files, shapes), files).status for model in (source, other)] == [
        "passed",
        "failed",
    ]


def test_gross_fault_at_one_size_that_the_ranges_clip(files):
    net = network()
    source, other = (Function(lambda x, k=k: net(x * (k if x.shape[2] == 40 else 1)), net) for k in (1, 300))
    assert checked(source, in_int8(other, files, "f32[1,3,16..40,24]"), files).status == "failed"


def test_source_that_has_the_same_levels_is_not_held_to_the_graph_without_them(files):
    graph = by_onnxruntime(network(), files)
    assert checked(halfpixel.record(graph, files), graph, None).passed


def test_rows_behind_a_threshold(files):
    def bright(gain):
        net = network()
        return Function(lambda x: gain * (y := net(x)[0, 0])[y > y.mean()], net)

    assert [checked(bright(1), in_int8(bright(gain), files), files).status for gain in (1, 1.1)] == ["passed", "failed"]


def test_figures_leave_out_the_mean(files):
    net = network()
    figures = []
    for offset in (0, 3):
        model = Function(lambda x, offset=offset: net(x) + offset, net)
        figures.append(checked(model, in_int8(model, files), files).backends[0].outputs[0].figures)
    assert figures[1].snr < figures[0].snr + 1


def test_loud_file_is_named_and_hides_nothing(files):
    np.save(files[2], 200 * np.load(files[2]))
    result = in_int8(network(), files)
    assert any("2.npy reaches 200" in note for note in result.notes)
    assert checked(network(), result, files[2]).passed
    report = checked(network(), result, files)
    assert (report.status, "the worst of 4" in report.cause, "2.npy" in report.cause) == ("failed", True, False)
