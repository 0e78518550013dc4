"""Our own code for running engines, over a stand-in for the GPU. None of this is evidence about TensorRT."""

import copy
import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorrt_rtx as trt

import halfpixel
from halfpixel.runtimes import gpu
from halfpixel.runtimes import onnxruntime as providers
from halfpixel.runtimes.tensorrt import device
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.shapes.specs import DType
from halfpixel.testing import assert_parity
from tests import heads
from tests.runtimes.stand_in import Machine
from tests.support import ANTIALIAS, ROOT, SEGMENTER, assert_close, invoke, noise, parsed, run

RANGED = ANTIALIAS | {"input": "f32[1..4,3,32..64,37]"}
OLD_DRIVER = "createInferRuntime: Error Code 6: API Usage Error (CUDA initialization failure with error: 35)"
NO_MEMORY = "Error Code 2: OutOfMemory (Requested size was 7516192768 bytes.)"


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    machine = Machine()
    machine.install(monkeypatch)
    (tmp_path / "case.json").write_text(json.dumps(ANTIALIAS))
    monkeypatch.chdir(tmp_path)
    yield machine
    gpu.gpu.cache_clear()
    assert (len(machine.buffers), machine.streams) == (0, 0), "all is freed"


def runner_of(text, **options):
    engine = halfpixel.to_tensorrt(parsed(text, opset=22), **options)
    return closing(EngineRunner(engine.path, engine.options.product))


def engine_of(report):
    return next(backend for backend in report.backends if "engine" in backend.name)


@pytest.mark.slow
def test_check_takes_two_builds_and_two_contexts(machine):
    report = assert_parity(SEGMENTER, halfpixel.to_onnx(SEGMENTER, shapes="f32[1,3,60..100,60..100]"), require_gpu=True)
    resizes = engine_of(report).resizes
    assert (machine.builds, machine.contexts) == (2, 2)
    assert len(resizes) == len(report.backends[0].resizes) >= 20
    assert {resize.status for resize in resizes} == {"passed"}


def test_engine_is_loaded_and_checked_with_its_stages(machine):
    stages = {"preprocess": heads.LETTERBOX, "postprocess": heads.DETECT}
    engine = halfpixel.to_tensorrt(heads.detector(), shapes=heads.FRAMES, **stages)
    engine.save("model.engine")
    assert "boxes match" in assert_parity(heads.detector(), "model.engine").cause
    with halfpixel.load("model.engine") as model:
        frame = noise(50, 70, 3, dtype=np.uint8)
        assert_close(model(frame)["boxes"], run(engine.onnx, frame)[1])
        assert list(model.names) == heads.NAMES
        with pytest.raises(halfpixel.HalfpixelError, match=r"40\.\.90"):
            model(frame[:39])
    machine.distort = lambda y: y * 1.01 if y.ndim == 3 else y
    assert "coordinates of boxes differ" in halfpixel.check(heads.detector(), "model.engine").cause


def test_bench_times_an_engine_with_and_without_copies(machine):
    halfpixel.to_tensorrt(ANTIALIAS).save("model.engine")
    (timing,) = halfpixel.bench("model.engine", seconds=0.02).results
    assert timing.median_ms > 0 and timing.without_copies_ms > 0 and "engine on" in timing.device
    assert "engine on" in invoke("inspect", "model.engine").stdout


def test_engine_that_computes_something_else_fails(machine):
    machine.distort = lambda y: np.roll(y, 1, -1)
    report = halfpixel.check(RANGED, halfpixel.to_tensorrt(RANGED))
    assert (report.status, report.backends[1].status) == ("failed", "passed")
    assert {resize.status for resize in engine_of(report).resizes} == {"failed"}


class TestFeeding:
    @pytest.mark.parametrize("kind", ["float16", "bfloat16"])
    def test_half_ends(self, kind):
        text = f"g ({kind}[2,3] x) => ({kind}[2,3] y) {{ f = Cast<to=1>(x) n = Neg(f) y = CastLike(n, x) }}"
        with runner_of(text) as runner:
            assert_close(runner.run({"x": noise(2, 3)})["y"], -noise(2, 3).astype(DType.named(kind).numpy), 0)

    def test_scalar_and_strided_inputs(self):
        with runner_of("g (float[3,2] x, float gain) => (float[3,2] y) { y = Mul(x, gain) }") as runner:
            assert_close(runner.run({"x": noise(2, 3).T, "gain": np.array(2, np.float32)})["y"], 2 * noise(2, 3).T, 0)

    def test_integers_that_the_engine_cannot_hold(self):
        with runner_of("g (int32[1] x) => (int32[1] y) { y = Neg(x) }") as runner:
            assert runner.run({"x": np.int64([7])})["y"].tolist() == [-7]
            with pytest.raises(halfpixel.HalfpixelError, match="can't hold"):
                runner.run({"x": np.int64([1 << 40])})

    def test_size_input_is_read_from_the_host_within_its_range(self):
        model = parsed(
            'g (float[4,4] x, int64[2] size) => (float[h,w] y) { y = Resize<mode="linear">(x, "", "", size) }'
        )
        halfpixel.to_tensorrt(model, shapes=["f32[4,4]", "s64[2] in 3..9"]).save("a.engine")
        trials = [output.trial for output in assert_parity(model, "a.engine").backends[0].outputs]
        assert {"random input 4x4, [3,3]", "random input 4x4, [9,9]"} <= set(trials)

    def test_each_profile_serves_its_own_sizes(self, machine):
        engine = halfpixel.to_tensorrt(RANGED, profiles=["f32[1,3,32,37]", "f32[2..4,3,33..64,37]"])
        trials = {output.trial for output in assert_parity(RANGED, engine).backends[0].outputs}
        assert {"random input 1x3x32x37", "random input 4x3x64x37"} <= trials

    def test_varying_graph_gets_a_profile_from_fixed_shapes(self):
        assert "--minShapes=input:2x3x40x37" in halfpixel.to_tensorrt(RANGED, profiles=["f32[2,3,40,37]"]).trtexec()
        report = halfpixel.check(RANGED, halfpixel.to_onnx(RANGED), shapes="f32[2,3,40,37]", require_gpu=True)
        assert engine_of(report).status == "passed"

    @pytest.mark.slow
    def test_float32_model_against_an_engine_with_fp16_ends(self):
        import torch

        model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.Upsample(9))
        halfpixel.to_tensorrt(copy.deepcopy(model).half(), shapes="f16[1,3,8,8]").save("a.engine")
        assert_parity(model, "a.engine")
        assert not halfpixel.check(torch.nn.Sequential(model, torch.nn.ReLU()), "a.engine").passed


class TestFaultsOfTheMachine:
    @pytest.mark.parametrize(
        ("call", "fault", "cause"),
        [
            ("Runtime", OLD_DRIVER, "driver is too old; update"),
            ("cudaStreamCreate", 35, "driver is too old; update"),
            (
                "deserialize_cuda_engine",
                "CUDA driver version is insufficient for CUDA runtime version",
                "driver is too old",
            ),
            (
                "deserialize_cuda_engine",
                "Serialization assertion failed. Version tag does not match",
                "another version",
            ),
            ("deserialize_cuda_engine", "Cannot find plugin: Fancy, version: 1", "--plugins"),
            ("create_execution_context", NO_MEMORY, "not enough memory"),
            ("execute_async_v3", NO_MEMORY, "not enough memory"),
            ("cudaMalloc above", 100, "not enough memory"),
        ],
    )
    def test_fault_is_no_verdict_and_the_file_is_saved(self, machine, call, fault, cause):
        machine.faults[call] = fault
        done = invoke("convert", "case.json", "-o", "a.onnx", "--engine", "a.engine", "--require-gpu")
        assert (done.exit_code, cause in done.stderr, "failed" in done.stdout.split("\n")[0]) == (3, True, False)
        assert onnx.load("a.onnx").graph.node
        checked = invoke("check", "case.json", "a.engine")
        assert (checked.exit_code, cause in checked.stdout) == (3, True)

    def test_without_require_gpu_the_onnx_model_has_the_verdict(self, machine):
        machine.faults["Runtime"] = OLD_DRIVER
        done = invoke("convert", "case.json", "-o", "a.onnx", "--engine", "a.engine")
        assert (done.exit_code, "TensorRT engine: not run (the driver is too old" in done.stdout) == (0, True)

    def test_no_memory_for_an_output(self, machine):
        machine.faults["cudaMalloc above"] = 100
        doubling = {"framework": "torch", "input": "f32[1,1,4,4]", "scale_factor": 2}
        report = halfpixel.check(doubling, halfpixel.to_tensorrt(doubling))
        assert (report.status, "not enough memory" in report.cause) == ("not run", True)

    def test_engine_that_fails_at_a_declared_shape_is_a_verdict(self, machine):
        machine.faults["execute_async_v3"] = "Error Code 7: Internal Error (reshape would change volume)"
        report = halfpixel.check(ANTIALIAS, halfpixel.to_tensorrt(ANTIALIAS))
        assert (report.status, "reshape would change volume" in report.cause) == ("failed", True)

    def test_cudnn_that_is_missed_only_at_the_first_conv(self, monkeypatch):
        loaded = []

        class Session(onnxruntime.InferenceSession):
            def __init__(self, path, options, given, **named):
                super().__init__(path, options, given[-1:], **named)
                self.is_cuda = len(given) > 1

            def get_providers(self):
                return ["CUDAExecutionProvider", "CPUExecutionProvider"]

            def run(self, *arguments):
                if self.is_cuda:
                    raise RuntimeError("Conv node: libcudnn.so.9: cannot open shared object file")
                return super().run(*arguments)

        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: Session.get_providers(None))
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: loaded.append(True))
        providers._load_cuda_libraries.cache_clear()
        done = invoke("convert", "case.json", "-o", "a.onnx", "--target", "onnxruntime", "--require-gpu")
        assert (done.exit_code, "cuDNN doesn't load" in done.stderr, loaded) == (3, True, [True])
        assert "warning ONNX Runtime: cuDNN doesn't load" in invoke("doctor").stdout


def test_doctor_builds_loads_and_runs(machine):
    assert "loads and runs them" in invoke("doctor").stdout
    machine.distort = np.negative
    assert "warning TensorRT: " in invoke("doctor").stdout


class TestTuring:
    @pytest.fixture(autouse=True)
    def turing(self, machine):
        machine.capability = (7, 5)

    @pytest.mark.parametrize("call", [ANTIALIAS, RANGED])
    def test_our_forms_build_for_it_and_give_the_same(self, call):
        assert_parity(call, halfpixel.to_tensorrt(call), require_gpu=True)

    def test_what_it_lacks_is_a_fault_of_the_machine(self):
        model = parsed("g (float[8,8] a, float[8,8] b) => (float[8,8] y) { y = MatMul(a, b) }")
        with pytest.raises(halfpixel.UnavailableError, match=r"on Turing.*--precision fp16"):
            halfpixel.to_tensorrt(model)


@pytest.mark.parametrize(
    ("platform", "variable", "library"),
    [("linux", "LD_LIBRARY_PATH", "lib/libcudart.so.13"), ("win32", "PATH", "bin/x86_64/cudart64_13.dll")],
)
def test_runtime_is_looked_for_in_nvidias_wheel(tmp_path, monkeypatch, platform, variable, library):
    path, seen = tmp_path / "nvidia/cu13" / library, []
    path.parent.mkdir(parents=True)
    path.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("polygraphy.cuda.wrapper", lambda: seen.append(device.os.environ[variable]))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        device.cuda_runtime()
    assert seen[0].startswith(str(path.parent))


def test_polygraphy_that_was_imported_first_changes_nothing():
    script = f"""
import polygraphy.backend.trt, pytest, halfpixel
from tests import heads
from tests.runtimes.stand_in import Machine
Machine().install(pytest.MonkeyPatch())
assert halfpixel.check({ANTIALIAS}, halfpixel.to_tensorrt({ANTIALIAS}), require_gpu=True).passed
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_stand_in_has_only_what_tensorrt_has():
    from tests.runtimes import stand_in

    helpers = {"fails", "read"}
    for ours, real in [(stand_in.Engine, trt.ICudaEngine), (stand_in.Context, trt.IExecutionContext)]:
        assert {name for name in vars(ours) if not name.startswith("_")} - helpers <= set(dir(real))
