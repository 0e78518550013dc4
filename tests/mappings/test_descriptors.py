import json
import random
import time

import cv2
import numpy as np
import pytest
from PIL import Image

import halfpixel
from halfpixel import HalfpixelError
from halfpixel.mappings.descriptors import parse_descriptor
from tests.mappings import test_formulas, test_images, test_jax, test_onnx, test_tensorflow, test_torch, test_tvm
from tests.support import ANTIALIAS, cases

RUST = (
    "InterpolateDescriptor { n: 1, c: 3, ih: 4, iw: 4, oh: 8, ow: 8, mode: Bilinear2d, element: F32, "
    "align_corners: false, scale_h: Some(2.5), scale_w: None }"
)
PRETTY_RUST = (
    RUST.replace("{ ", "{\n    ")
    .replace(", ", ",\n    ")
    .replace("Some(2.5)", "Some(\n        2.5,\n    )")
    .replace(" }", ",\n}")
)
BARACUDA = test_formulas.BARACUDA | {"c": 3, "ih": 4, "oh": 8, "ow": 8, "scale_h": 2.5}
TORCH = {"framework": "torch", "input": "f32[1,3,8,8]"}


def meaning(descriptor):
    return halfpixel.to_onnx(descriptor).model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "clean"), [(json.dumps(ANTIALIAS, indent=2), ANTIALIAS), (RUST, BARACUDA), (PRETTY_RUST, BARACUDA)]
)
def test_files_as_people_save_them(tmp_path, encoding, text, clean):
    path = tmp_path / "mon redimensionné.JSON"
    path.write_text(f"{text}\n", encoding=encoding, newline="\r\n")
    assert meaning(path) == meaning(str(path)) == meaning(clean)


def test_descriptor_as_people_type_it():
    typed = {
        "Framework": " PyTorch",
        "INPUT": "float32[1, 3, 37, 37]",
        "size ": [30.0, "30"],
        "Mode": "BICUBIC",
        "antialias": "true",
    }
    assert meaning(typed) == meaning(ANTIALIAS | {"size": np.int64(30)}) == meaning(ANTIALIAS)


@pytest.mark.parametrize(
    ("base", "key", "spellings"),
    [
        (
            {"framework": "tensorrt", "shape": [9, 9]},
            "coordinate_transformation",
            ["HALF_PIXEL", "kHALF_PIXEL", 2, "nvinfer1::X::kHALF_PIXEL"],
        ),
        (
            {"framework": "cv2", "dsize": [3, 3]},
            "interpolation",
            ["INTER_AREA", "cv2.INTER_AREA", 3, cv2.INTER_AREA, "area", "3"],
        ),
        (
            {"framework": "PIL", "size": [3, 3]},
            "resample",
            ["LANCZOS", "Image.Resampling.LANCZOS", 1, Image.Resampling.LANCZOS],
        ),
        ({"framework": "jax", "shape": [3, 3]}, "method", ["linear", "bilinear", "ResizeMethod.LINEAR"]),
    ],
)
def test_each_frameworks_own_spellings(base, key, spellings):
    assert len({str(meaning(base | {"input": "f32[8,8]", key: spelling})) for spelling in spellings}) == 1


@pytest.mark.parametrize(
    ("descriptor", "cause"),
    [
        ({"framework": "troch"}, "did you mean 'torch'"),
        ({"input": "f32[1]"}, "needs a 'framework'"),
        (TORCH | {"size": 4, "align_corner": True}, "unknown key 'align_corner'.*did you mean 'align_corners'"),
        (TORCH | {"size": 4, "mode": "bilnear"}, "did you mean 'bilinear'"),
        (TORCH | {"size": 4, "Size": 5}, "given twice"),
        (TORCH, "both missing"),
        (TORCH | {"size": 4, "scale_factor": 2}, "size and scale_factor conflict"),
        (TORCH | {"size": 4, "align_corners": False}, "align_corners conflicts"),
        (TORCH | {"size": [0, 4]}, "greater than zero"),
        (TORCH | {"size": 4.5}, "valid integer"),
        (TORCH | {"size": True}, "a number is needed"),
        (TORCH | {"scale_factor": 0.1}, "size of zero"),
        (TORCH | {"size": [4, 4, 4]}, "size has 3 values"),
        (TORCH | {"size": 4, "mode": "trilinear"}, "rank 5"),
        (TORCH | {"size": 4, "input": "f64[1,3,8,8]"}, "TensorRT has no float64"),
        (TORCH | {"scale_factor": 0.7, "input": "f32[1,3,?,?]"}, "give this axis a range"),
        (BARACUDA | {"mode": "Bicubic2d"}, "no kernel"),
        (RUST.replace("n: 1", "n: 1, antialias: true"), "unknown key 'antialias'"),
        (
            {"framework": "tvm", "input": "f32[1,1,4,4,4]", "size": 8, "method": "cubic", "cubic_exclude": 1},
            "not separable",
        ),
        ({"framework": "tvm", "input": "f32[1,1,4,4]", "size": 8, "layout": "NCHW4c"}, "rank 5"),
        (
            {"framework": "tensorrt", "input": "f32[2,2,4,4]", "scales": [1, 2, 2, 2], "resize_mode": "CUBIC"},
            "innermost 2",
        ),
        (
            {"framework": "onnx", "input": "f32[4,4]", "opset": 13, "sizes": [2, 2], "mode": "linear", "antialias": 1},
            "needs opset 18",
        ),
        ({"framework": "pillow", "input": "u8[80,80]", "size": [8, 8], "reducing_gap": 2}, "no exact form"),
        ({"framework": "pillow", "input": "u8[8,8]", "size": [4, 4], "box": [0, 0, 9, 8]}, "outside the image"),
        ({"framework": "opencv", "input": "u8[8,8]", "dsize": [0, 0]}, "size of zero"),
    ],
)
def test_refusals_name_their_cause(descriptor, cause):
    with pytest.raises(HalfpixelError, match=cause):
        halfpixel.to_onnx(descriptor)


def test_past_the_limits_the_refusal_is_quick(tmp_path):
    (tmp_path / "long.json").write_text(" " * (1 << 21))
    (tmp_path / "deep.json").write_text("[" * 100_000)
    wide = {"framework": "onnx", "input": "f32[1,1000000]", "sizes": [1, 1000000], "mode": "cubic", "antialias": 1}
    excessive = [
        *tmp_path.iterdir(),
        TORCH | {"size": 1 << 30},
        TORCH | {"scale_factor": 1e8},
        TORCH | {"size": 4, "input": "f32[1,3,8,1..2000000000]"},
        wide | {"sizes": None, "scales": [1, 1e-6]} | {"input": "f32[1,1048576]", "cubic_coeff_a": 1e10},
        {"framework": "jax", "input": "f32[2000000000]", "shape": [3], "method": "lanczos5"},
    ]
    started = time.process_time()
    for descriptor in excessive:
        with pytest.raises(HalfpixelError):
            halfpixel.to_onnx(descriptor)
    assert time.process_time() - started < 5


def test_any_mutated_descriptor_converts_or_is_our_own_error():
    rng, converted = random.Random(0), 0
    draws = [test_torch.interpolate, test_torch.over_a_range, test_onnx.resize, test_onnx.legacy, test_tvm.resize]
    draws += [test_images.pillow, test_images.opencv, test_tensorflow.resize, test_jax.resize]
    seeds = [case for draw in draws for case in cases(draw, 20)] + [
        BARACUDA,
        test_formulas.LAYER | {"scales": [1, 1, 2, 2]},
    ] * 10
    junk = [
        None,
        True,
        0,
        -1,
        1,
        3,
        0.5,
        1e-7,
        1e300,
        float("nan"),
        "",
        "x",
        "é",
        [],
        [0],
        [1],
        [2, 2],
        [1] * 4,
        [[1]],
        {},
        {"a": 1},
    ]
    junk += [
        "u8[5,5]",
        "s64[1,2,5,5]",
        "pred[1,2,5,5]",
        "f32[]",
        "f32[?,?,?,?]",
        "f16[1..2,3..4,5,5]",
        "bf16[5,5,5]",
        "NHWC",
    ]
    keys = sorted({key for case in seeds for key in case} | {"attrs", "version", "out_dtype"})
    for _ in range(3000):
        case = dict(rng.choice(seeds))
        for _ in range(rng.randint(1, 2)):
            key = rng.choice([*case, *case, rng.choice(keys)])
            case[key] = rng.choice([rng.choice(junk), rng.choice(seeds).get(key)])
        try:
            halfpixel.to_onnx(case)
        except HalfpixelError:
            continue
        except Exception as error:
            raise AssertionError(f"{error!r}: {case}") from error
        converted += 1
    assert converted > 300


def test_any_mutated_rust_text_parses_or_is_our_own_error():
    rng, parsed = random.Random(0), 0
    for _ in range(3000):
        text = list(rng.choice([RUST, PRETTY_RUST]))
        at = rng.randrange(21, len(text))
        text[at : at + rng.randint(0, 3)] = rng.choices("{}(),: \n0-9.eSome", k=rng.randint(0, 2))
        try:
            parsed += bool(parse_descriptor("".join(text)).resize())
        except HalfpixelError:
            continue
    assert 100 < parsed < 2900
