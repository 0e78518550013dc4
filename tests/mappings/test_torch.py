import numpy as np
import onnx
import pytest
import torch

import halfpixel
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.sources.descriptor import oracle
from tests.support import SCALES, assert_close, assert_matches_framework, cases, lengths, noise, operators, run, shape

RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
# Well above what the rounding of a float32 coordinate gives to a neighbouring tap on these short axes.
REAL_WEIGHT = 1e-4


def interpolate(rng, dtype="f32"):
    mode = rng.choice(
        ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos"] + ["area", *RANKS] * (dtype != "u8")
    )
    rank = RANKS.get(mode) or rng.choice([1, 2, 2, 3])
    sizes = [max(n, 7) for n in lengths(rng, rank, 12 if rank == 3 else 100)]
    case = {"framework": "torch", "input": shape(dtype, 1, rng.choice([1, 3, 5]), *sizes), "mode": mode}
    if rng.random() < 0.5:
        case["size"] = [*lengths(rng, rank - 1, 16 if rank == 3 else 130), rng.randint(2, 16 if rank == 3 else 130)]
    else:
        case |= {"scale_factor": rng.choices(SCALES, k=rank), "recompute_scale_factor": rng.random() < 0.25}
    if mode in RANKS:
        case["align_corners"] = mode != "lanczos" and rng.random() < 0.3
        case["antialias"] = mode == "lanczos" or (rank == 2 and rng.random() < 0.5)
    return case | ({"memory_format": "channels_last"} if rng.random() < 0.25 else {})


def in_uint8(rng):
    return interpolate(rng, "u8")


def in_float64(rng):
    return interpolate(rng, "f64")


def over_a_range(rng):
    case = interpolate(rng, rng.choice(["f32", "f32", "u8"]))
    dtype, dims = case["input"][:-1].split("[")
    rank = dims.count(",") - 1
    return case | {"input": shape(dtype, "1..2", 2, *["7..14" if rank == 3 else "7..90"] * rank)}


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
def test_floats_match(target):
    for case in cases(interpolate, 200):
        assert_matches_framework(case, target)


def test_uint8_matches_bit_for_bit():
    for case in cases(in_uint8, 200):
        assert assert_matches_framework(case).resizes[0].levels_off == 0


def test_float64_matches_to_its_own_precision():
    for case in cases(in_float64, 80):
        assert_matches_framework(case, "onnxruntime", tolerance=1e-13)


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
@pytest.mark.slow
def test_one_graph_matches_over_a_range(target):
    for case in cases(over_a_range, 60):
        assert_matches_framework(case, target, tolerance=4e-5, extra_shapes=8)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("height", [1, 130])
def test_every_nearest_tie_in_both_kernels(mode, height):
    for o in (22, 41, 47, 64, 97, 123):
        case = {"framework": "torch", "input": "f32[1,1,1,1..130]", "size": [height, o], "mode": mode}
        result = halfpixel.to_onnx(case)
        for n in range(1, 131, 1 if o == 41 else 3):
            x = np.arange(n, dtype=np.float32).reshape(1, 1, 1, n)
            assert_close(
                run(result, x), torch.nn.functional.interpolate(torch.from_numpy(x), (height, o), mode=mode), 0
            )


def test_size_is_rounded_in_float64_at_every_length():
    result = halfpixel.to_onnx({"framework": "torch", "input": "f32[1,1,80..180]", "scale_factor": 0.7, "mode": "area"})
    assert [run(result, noise(1, 1, n)).shape[-1] for n in (80, 90, 170, 180)] == [56, 62, 118, 125]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_everyday_call_is_one_resize(mode):
    for input in ("f32[1,3,20,30]", "f32[1..4,3,20..200,30..300]"):
        assert operators(
            halfpixel.to_onnx({"framework": "torch", "input": input, "scale_factor": 2, "mode": mode})
        ) == ["Resize"]


def assert_keeps_poison_in_place(case, model, x, poison):
    """Poison one pixel of `x`: it must reach each output that PyTorch weighs it into, and hardly any other.

    Returns how many outputs it had to reach.
    """
    call = parse_descriptor(case)
    pixel = (0, -1, *(n // 2 for n in x.shape[2:]))
    poisoned = x.copy()
    poisoned[pixel] = poison
    found = run(model, poisoned)

    impulse = np.zeros_like(x)
    impulse[pixel] = 1
    is_reached = np.abs(oracle.run(call, impulse)) > REAL_WEIGHT
    # An infinity may become a NaN, as it does where it meets weights of both signs.
    shows = np.isnan(found) if np.isnan(poison) else ~np.isfinite(found)
    assert shows[is_reached].all(), f"the poison is swallowed: {case}"

    # What a neighbouring tap would spoil: the poison, one pixel wider along each resized axis.
    wider = x.copy()
    wider[(0, -1, *(slice(max(n // 2 - 1, 0), n // 2 + 2) for n in x.shape[2:]))] = np.nan
    is_out_of_reach = np.isfinite(oracle.run(call, wider))
    assert np.isfinite(found[is_out_of_reach]).all(), f"the poison spreads: {case}"

    if case["mode"] == "area":
        np.testing.assert_array_equal(np.isinf(found), np.isinf(oracle.run(call, poisoned)))
    return np.count_nonzero(is_reached)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("varies", [False, True])
def test_nan_and_infinity_stay_where_pytorch_keeps_them(poison, varies):
    reached = []
    for case in cases(over_a_range if varies else interpolate, 60, seed=1):
        if case["input"].startswith("u8"):
            continue
        result = halfpixel.to_onnx(case)
        (x,) = result.declaration.seeded_inputs(result.declaration.largest(), 0).values()
        reached.append(assert_keeps_poison_in_place(case, result, x, poison))
    # A shrinking resize may skip the pixel, but most cases must read it.
    assert np.count_nonzero(reached) > len(reached) / 2


@pytest.mark.parametrize(("poison", "detector"), [(np.nan, "IsNaN"), (np.inf, "IsInf")])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_graph_that_swallows_the_poison_is_caught(mode, poison, detector):
    case = {"framework": "torch", "input": "f32[1,2,9,11]", "size": [14, 17], "mode": mode}
    model, x = halfpixel.to_onnx(case).model, noise(1, 2, 9, 11)
    assert_keeps_poison_in_place(case, model, x, poison)

    image = model.graph.input[0].name
    model.graph.input[0].name = "raw"
    model.graph.node.insert(0, onnx.helper.make_node(detector, ["raw"], ["is_poison"]))
    model.graph.node.insert(1, onnx.helper.make_node("Where", ["is_poison", "zero", "raw"], [image]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((), np.float32), "zero"))
    with pytest.raises(AssertionError, match="the poison is swallowed"):
        assert_keeps_poison_in_place(case, model, x, poison)


def test_one_pixel_wide_antialias_is_named_as_pytorchs_fault():
    case = {"framework": "torch", "input": "f32[1,3,30,8]", "size": [7, 1], "mode": "bilinear", "antialias": True}
    with pytest.raises(halfpixel.HalfpixelError, match="PyTorch's antialias kernel has a fault"):
        halfpixel.to_onnx(case)
    assert_matches_framework(case | {"memory_format": "channels_last"})
    assert_matches_framework(case | {"size": [1, 1]})
    assert_matches_framework(case | {"size": [30, 1]})
