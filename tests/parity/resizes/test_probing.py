"""Probing finds a real kernel's own weights, and gives no tables where none would be true."""

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from torch.nn.functional import interpolate

from halfpixel.parity.resizes import probing
from halfpixel.shapes.specs import DType
from tests.support import onnx_model, run, session


def in_torch(**arguments):
    return lambda x: interpolate(torch.tensor(x), **arguments).numpy()


def in_onnxruntime(shape, sizes, roi=(), **attributes):
    node = make_node("Resize", ["x", "roi", "", "sizes"], ["y"], **attributes)
    constants = {"roi": np.float32(roi), "sizes": np.int64(sizes)}
    loaded = session(onnx_model([node], {"x": list(shape)}, {"y": list(sizes)}, constants))
    return lambda x: run(loaded, x)


def measure(function, shape, dtype=DType.F32):
    return probing.measure(function, shape, dtype, DType.F32.epsilon)


def matrix_by_impulses(function, shape):
    """One column for each input element: what the function makes of a one there and zeros elsewhere."""
    columns = []
    for position in np.ndindex(*shape):
        impulse = np.zeros(shape, np.float32)
        impulse[position] = 1
        columns.append(function(impulse).ravel())
    return np.stack(columns, axis=1)


def matrix_of(tables, shape):
    """The same matrix from tables: the Kronecker product of each axis's."""
    whole = np.ones((1, 1))
    for axis, n in enumerate(shape):
        along_axis = np.eye(n)
        if axis in tables:
            table = tables[axis]
            along_axis = np.zeros((len(table.indices), n))
            np.add.at(along_axis, (np.arange(len(along_axis))[:, None], table.indices), table.weights)
        whole = np.kron(whole, along_axis)
    return whole


def assert_has_the_weights_of(function, shape, axes):
    tables = measure(function, shape).tables
    assert tables is not None and set(tables) == axes
    np.testing.assert_allclose(matrix_of(tables, shape), matrix_by_impulses(function, shape), rtol=0, atol=1e-6)
    return tables


def assert_is_sampled(function, shape, dtype=DType.F32):
    """The response has no tables, and holds what the function gives on the sample inputs."""
    response = measure(function, shape, dtype)
    assert response.tables is None
    inputs = probing.sample(lambda x: x, shape, dtype)
    for x, y in zip(inputs, probing.predict(response, shape, dtype), strict=True):
        np.testing.assert_array_equal(y, function(x), strict=True)


class TestTables:
    @pytest.mark.parametrize(
        "arguments",
        [
            {"mode": "nearest"},
            {"mode": "area"},
            {"mode": "bilinear", "align_corners": True},
            {"mode": "bicubic"},
            {"mode": "bicubic", "antialias": True},
        ],
        ids=str,
    )
    def test_equal_pytorchs_response_to_impulses(self, arguments):
        assert_has_the_weights_of(in_torch(size=(11, 23), **arguments), (1, 2, 26, 15), axes={2, 3})

    def test_equal_onnxruntimes_response_to_impulses_with_channels_last(self):
        shape = (1, 19, 12, 3)
        assert_has_the_weights_of(in_onnxruntime(shape, (1, 8, 17, 3), mode="linear"), shape, axes={1, 2})

    def test_wide_antialias_filter_is_measured_in_full(self):
        # Lanczos reads six steps of 20 pixels, which is more than the first comb's period leaves room for.
        tables = assert_has_the_weights_of(
            in_torch(size=(2, 20), mode="lanczos", antialias=True), (1, 1, 2, 400), axes={3}
        )
        assert tables[3].taps == 120

    def test_long_axis_takes_a_few_runs_and_not_one_for_each_pixel(self):
        resize, runs = in_torch(size=3001, mode="linear"), []

        def counted(x):
            runs.append(x)
            return resize(x)

        assert measure(counted, (1, 8, 2000)).tables is not None
        assert len(runs) < 10

    def test_axis_that_is_shifted_but_keeps_its_length_gets_one(self):
        shifts_rows = in_torch(scale_factor=(1.04, 2), mode="bicubic")
        tables = assert_has_the_weights_of(shifts_rows, (1, 2, 20, 6), axes={2, 3})
        assert len(tables[2].indices) == 20

    def test_gain_is_counted_once_over_all_axes(self):
        resize = in_torch(size=(7, 12), mode="bilinear")
        assert_has_the_weights_of(lambda x: 3 * resize(x), (1, 1, 10, 9), axes={2, 3})

    @pytest.mark.parametrize("fill", [2.5, np.nan])
    def test_fill_value_is_kept_apart_from_the_weights(self, fill):
        shape = (1, 1, 12, 14)

        def crop(fill):
            return in_onnxruntime(
                shape,
                (1, 1, 9, 17),
                roi=[0, 0, -0.2, 0, 1, 1, 1, 1.3],
                mode="linear",
                coordinate_transformation_mode="tf_crop_and_resize",
                extrapolation_value=fill,
            )

        response = measure(crop(fill), shape)
        np.testing.assert_equal(response.fill, fill)
        weights = matrix_by_impulses(crop(0.0), shape)
        np.testing.assert_allclose(matrix_of(response.tables, shape), weights, rtol=0, atol=1e-6)
        predicted = probing.predict(response, shape, DType.F32)
        np.testing.assert_allclose(predicted, probing.sample(crop(fill), shape, DType.F32), rtol=0, atol=1e-6)


class TestSamples:
    def test_function_that_is_not_linear_is_sampled(self):
        resize = in_torch(size=(9, 20), mode="bilinear")
        assert_is_sampled(lambda x: resize(x) ** 2, (1, 2, 14, 11))

    def test_uint8_is_sampled(self):
        assert_is_sampled(in_torch(size=(9, 20), mode="bicubic", antialias=True), (1, 3, 14, 11), DType.U8)

    def test_black_and_white_sample_drives_a_cubic_past_both_ends_of_uint8(self):
        shape = (1, 1, 14, 11)
        in_floats = in_torch(size=(30, 25), mode="bicubic", antialias=True)
        _, black_and_white = probing.sample(lambda x: x, shape, DType.U8)
        unclipped = in_floats(black_and_white.astype(np.float32))
        assert unclipped.min() < -20 and unclipped.max() > 275

    def test_linear_function_that_is_not_separable_is_sampled(self):
        smooth, sharp = in_torch(size=(9, 20), mode="bilinear"), in_torch(size=(9, 20), mode="nearest")

        def blend(x):
            return (smooth(x) + sharp(x)) / 2

        # Each half has tables, and so has the blend along either axis alone.
        assert_is_sampled(blend, (1, 2, 14, 11))

    def test_channels_that_are_resized_in_different_ways_are_sampled(self):
        smooth, sharp = in_torch(size=(9, 20), mode="bilinear"), in_torch(size=(9, 20), mode="nearest")
        assert_is_sampled(lambda x: np.concatenate([smooth(x[:, :1]), sharp(x[:, 1:])], axis=1), (1, 2, 14, 11))
