import gc
import json
import shlex
import sys

import numpy as np
import pytest
from onnx.helper import make_node

import halfpixel
from halfpixel.diagnostics.selftest import FORMS
from halfpixel.runtimes.tensorrt import loading, process
from halfpixel.testing import assert_parity
from tests.support import ANTIALIAS, command, parsed

trt = pytest.importorskip("tensorrt_rtx")
RANGED = ANTIALIAS | {"input": "f32[1..4,3,32..64..128,37]"}
DOUBLING = {"framework": "torch", "input": "f32[1,3,8,8]", "scale_factor": 2, "mode": "bicubic", "align_corners": True}
WITH_PLUGIN = """
import runpy, tensorrt_rtx as trt

class Creator(trt.IPluginCreatorV3One):
    def __init__(self):
        super().__init__()
        self.name, self.plugin_version, self.plugin_namespace = "Fancy", "1", ""
        self.field_names = trt.PluginFieldCollection([])

creator = Creator()
trt.get_plugin_registry().register_creator(creator, "")
runpy.run_path({worker!r}, run_name="__main__")
"""
LOGGER = trt.Logger(trt.Logger.ERROR)


def test_options_reach_the_builder_and_the_trtexec_command(tmp_path):
    profiles = ["f32[1,3,32..64,37]", "f32[2..4,3,128,37]"]
    engine = halfpixel.to_tensorrt(RANGED, profiles=profiles, workspace="1.5G", timing_cache=tmp_path / "cache")
    engine.save(tmp_path / "a.engine")
    assert (tmp_path / "a.engine").read_bytes() == engine.path.read_bytes()
    assert (tmp_path / "cache").exists()
    assert engine.built_with == f"TensorRT-RTX {trt.__version__}"
    words = shlex.split(engine.trtexec("my model.onnx"))
    assert {
        "--onnx=my model.onnx",
        "--noTF32",
        "--profile=1",
        "--maxShapes=input:4x3x128x37",
        "--memPoolSize=workspace:1536",
    } <= set(words)
    halfpixel.to_tensorrt(RANGED, timing_cache=tmp_path / "cache")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (ANTIALIAS | {"input": "f32[B,3,37,37]"}, {}, r"needs a bound on axis 0.*f32\[B=1..1024,3,37,37\]"),
        (RANGED, {"profiles": ["f32[1,3,16..64,37]"]}, "but the model takes"),
        (RANGED, {"workspace": "lots"}, "not a size"),
        (RANGED, {"plugins": ["missing.so"]}, "can't be read"),
        (RANGED, {"plugins": [__file__]}, "plugin doesn't load"),
        (RANGED, {"builder": "tensorflow"}, "unknown builder"),
    ],
)
def test_refusals(source, options, cause):
    with pytest.raises(halfpixel.HalfpixelError, match=cause):
        halfpixel.to_tensorrt(source, **options)


def test_named_builder_never_falls_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(halfpixel.UnavailableError, match=r"halfpixel\[gpu\]"):
        halfpixel.to_tensorrt(DOUBLING, builder="tensorrt")


def test_layer_that_is_not_the_planned_one_fails_the_build():
    result = halfpixel.to_onnx(DOUBLING)
    (coefficient,) = (a for a in result.model.graph.node[-1].attribute if a.name == "cubic_coeff_a")
    # The parser reads an integer here as zero.
    coefficient.CopyFrom(make_node("Resize", [], [], cubic_coeff_a=-1).attribute[0])
    with pytest.raises(halfpixel.HalfpixelError, match=r"its IResizeLayer has \{'cubic_coeff': 0"):
        halfpixel.to_tensorrt(result)


@pytest.mark.parametrize(
    ("ending", "cause", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "parser crashed", 2),
        ("os.kill(os.getpid(), signal.SIGKILL)", "not enough memory", 3),
        ("sys.exit('terminate called after throwing an instance of std::bad_alloc')", "not enough memory", 3),
    ],
)
def test_crash_in_the_child_is_a_refusal_unless_memory_ran_out(tmp_path, monkeypatch, ending, cause, status):
    (tmp_path / "worker.py").write_text(f"import os, signal, sys\nsys.stdin.read()\n{ending}")
    monkeypatch.setattr(process, "_WORKER", tmp_path / "worker.py")
    with pytest.raises(halfpixel.HalfpixelError, match=cause) as raised:
        halfpixel.to_tensorrt(DOUBLING)
    assert raised.value.exit_code == status


def test_ultralytics_metadata_is_taken_off():
    engine, metadata = halfpixel.to_tensorrt(DOUBLING).path.parent, json.dumps({"names": {"0": "é"}}).encode()
    built = halfpixel.to_tensorrt(DOUBLING)
    content = built.path.read_bytes()
    assert not engine.exists(), "an engine's temporary file goes with its result"
    assert loading.without_metadata(len(metadata).to_bytes(4, "little") + metadata + content) == content
    assert loading.without_metadata(content) == content


def test_folder_named_tensorrt_is_no_tensorrt(tmp_path):
    (tmp_path / "tensorrt").mkdir()
    (tmp_path / "case.json").write_text(json.dumps(DOUBLING))
    for _ in ("a plain folder", "a package"):
        assert "TensorRT-RTX 1." in command("convert", "case.json", "-o", "a.onnx", cwd=tmp_path).stdout
        (tmp_path / "tensorrt/__init__.py").touch()


def test_plugin_in_the_default_domain_is_not_refused(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WITH_PLUGIN.format(worker=str(process._WORKER)))
    monkeypatch.setattr(process, "_WORKER", tmp_path / "worker.py")
    model = parsed("g (float[2,2] x) => (float y) { [plugin] a = Fancy(x) [other] y = Det(a) }")
    with pytest.raises(halfpixel.HalfpixelError, match="other: there is no Det") as error:
        halfpixel.to_tensorrt(model)
    assert "there is no Fancy" not in str(error.value)
    assert halfpixel.check(model, model, target="onnxruntime").status == "not run"


def test_audit_warns_of_what_tensorrt_10_3_lacks():
    model = parsed(
        "g (float[1,1,4,4,4] x, float[1,2,2,2,3] grid) => (float[1,1,2,2,2] y) { y = GridSample(x, grid) }", opset=20
    )
    report = halfpixel.check(model, model, target="tensorrt")
    (finding,) = report.backends[-1].findings
    assert (report.passed, "GridSample in 5-D, and TensorRT 10.3" in finding.cause) == (True, True)


def test_no_trtexec_command_names_a_file_that_was_not_written(tmp_path):
    (tmp_path / "case.json").write_text(json.dumps(DOUBLING))
    done = command("convert", "case.json", "--engine", "a.engine", "--no-check", cwd=tmp_path)
    assert ("--onnx=" in done.stdout, "add -o" in done.stdout) == (False, True)


class TestAddResize:
    @staticmethod
    def network_with(descriptor):
        (decision,) = halfpixel.explain(descriptor)
        spec, maker = decision.resize.input, trt.Builder(LOGGER)
        network, config = maker.create_network(0), maker.create_builder_config()
        dtype = {"f32": trt.float32, "f16": trt.float16, "u8": trt.uint8}[str(spec.dtype)]
        x = network.add_input("input", dtype, [dim.size or -1 for dim in spec.dims])
        y = halfpixel.add_resize(network, x, descriptor)
        y.name = "output"
        network.mark_output(y)
        if not spec.is_fixed:
            profile = maker.create_optimization_profile()
            profile.set_shape(
                "input", *([getattr(dim, end) for dim in spec.dims] for end in ("smallest", "largest", "largest"))
            )
            config.add_optimization_profile(profile)
        assert all(size in (-1, dim.size) for size, dim in zip(y.shape, decision.resize.output.dims, strict=True))
        assert y.dtype == dtype
        return network, maker.build_serialized_network(network, config)

    def test_one_layer_where_that_is_exact(self):
        network, engine = self.network_with(DOUBLING)
        layer = network.get_layer(0)
        layer.__class__ = trt.IResizeLayer
        assert (network.num_layers, tuple(layer.shape), layer.cubic_coeff) == (1, (1, 3, 16, 16), -0.75)
        assert layer.coordinate_transformation == trt.ResizeCoordinateTransformation.ALIGN_CORNERS
        assert engine is not None

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "descriptor",
        [*FORMS.values(), RANGED | {"input": "f16[1..2,3,300..900,700]"}, DOUBLING | {"input": "f32[1..2,3,8..9,8]"}],
    )
    def test_every_form_builds(self, descriptor):
        assert self.network_with(descriptor)[1] is not None

    def test_no_layer_is_newer_than_tensorrt_10_3(self):
        network, _ = self.network_with(FORMS["int64 weights"])
        kinds = {network.get_layer(number).type for number in range(network.num_layers)}
        assert not kinds & {trt.LayerType.SQUEEZE, trt.LayerType.UNSQUEEZE, trt.LayerType.CUMULATIVE}

    def test_weights_outlive_the_call(self):
        network, _ = self.network_with({"framework": "torch", "input": "f32[1,1,26]", "size": 22})
        gc.collect()
        _reuse_freed_memory = [np.full(22, -1, np.int32) for _ in range(1000)]
        constant = network.get_layer(0)
        constant.__class__ = trt.IConstantLayer
        wanted = np.floor(np.arange(22, dtype=np.float32) * (np.float32(26) / np.float32(22)))
        np.testing.assert_array_equal(constant.weights, wanted)

    def test_descriptor_must_fit_the_tensor(self):
        maker = trt.Builder(LOGGER)
        network = maker.create_network(0)
        x = network.add_input("x", trt.float32, (1, 3, 9, 9))
        assert tuple(halfpixel.add_resize(network, x, {"framework": "torch", "size": 4}).shape) == (1, 3, 4, 4)
        with pytest.raises(halfpixel.HalfpixelError, match=r"the tensor is f32\[1,3,9,9\]"):
            halfpixel.add_resize(network, x, DOUBLING)

    @pytest.mark.gpu
    @pytest.mark.parametrize("descriptor", FORMS.values())
    def test_every_form_matches_on_the_gpu(self, descriptor, tmp_path):
        (tmp_path / "a.engine").write_bytes(memoryview(self.network_with(descriptor)[1]))
        assert_parity(descriptor, tmp_path / "a.engine", builder="tensorrt-rtx")
