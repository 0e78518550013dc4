import json
from functools import partial

import numpy as np
import pytest

import halfpixel
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.sources.descriptor import oracle
from tests.mappings import test_images, test_tensorflow, test_torch
from tests.support import assert_close, cases, command, noise


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw", [test_torch.interpolate, test_tensorflow.resize, test_images.pillow, test_images.opencv]
)
def test_best_descriptor_gives_the_same_output_on_new_data(draw):
    for case in cases(draw, 25, seed=2):
        call = parse_descriptor({key: value for key, value in case.items() if key not in ("box", "memory_format")})
        spec = call.resize().input
        x = noise(*spec.shape_at({}), dtype=spec.dtype.numpy, seed=5)
        found = halfpixel.identify(partial(oracle.run, call), str(spec))
        assert found, case
        assert_close(oracle.run(parse_descriptor(found[0]), x), oracle.run(call, x), 5e-5, (case, found[0]))


def test_scale_factor_is_fitted():
    call = parse_descriptor(
        {"framework": "torch", "input": "f32[1,1,37,23]", "scale_factor": [0.4351, 1.7], "mode": "bicubic"}
    )
    best = halfpixel.identify(partial(oracle.run, call), "f32[1,1,37,23]")[0]
    assert (best["mode"], best["scale_factor"]) == ("bicubic", [0.4351, 1.7])


def test_nothing_fits():
    assert halfpixel.identify(lambda x: x[..., ::-2] ** 2, "f32[1,1,17,23]") == []
    with pytest.raises(halfpixel.HalfpixelError, match="flat"):
        halfpixel.identify(np.ones((4, 4), np.float32), np.ones((8, 8), np.float32))


@pytest.mark.slow
def test_command(tmp_path):
    x = noise(9, 7)
    for name, array in {"x": x, "y": x.repeat(2, 0), "z": noise(5, 5)}.items():
        np.save(tmp_path / f"{name}.npy", array)
    found, lost = (
        command("identify", "--input", "x.npy", "--output", name, cwd=tmp_path) for name in ("y.npy", "z.npy")
    )
    assert json.loads(found.stdout.splitlines()[0])["resample"] == "NEAREST"
    assert (found.returncode, lost.returncode) == (0, 1)
    assert "Nothing fits" in lost.stderr
