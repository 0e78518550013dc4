"""Sparse tables, against the dense matrices that they stand for."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from halfpixel.resize.tables import Table, distance, identity, row_distances, worst_case

SEEDS = range(5)


def random_table(rng, n, o, taps):
    """Weights of both signs, indices that repeat within a row, and a second output that takes the fill value."""
    return Table(rng.integers(0, n, (o, taps)), rng.normal(size=(o, taps)), inside=np.arange(o) != 1)


def dense(table, n):
    matrix = np.zeros((len(table.indices), n))
    for output, tap in np.ndindex(table.indices.shape):
        if table.inside is None or table.inside[output]:
            matrix[output, table.indices[output, tap]] += table.weights[output, tap]
    return matrix


def corners(n):
    """Every input of ±1, one a column. A linear map has its extremes over the cube at these."""
    return np.array(list(product([-1.0, 1.0], repeat=n))).T


def padded_table():
    """The second row has two real taps, and the third has one."""
    return Table(
        np.array([[0, 1, 2], [2, 3, 3], [4, 4, 4]]),
        np.array([[0.25, 0.5, 0.25], [0.25, 0.75, 0], [1, 0, 0]]),
        real=np.array([[True, True, True], [True, True, False], [True, False, False]]),
    )


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_apply_multiplies_one_axis_by_the_dense_matrix(axis):
    rng = np.random.default_rng(axis)
    x = rng.normal(size=(4, 5, 6))
    table = random_table(rng, x.shape[axis], 7, 3)
    wanted = np.moveaxis(np.tensordot(dense(table, x.shape[axis]), x, (1, axis)), 0, axis)
    np.testing.assert_allclose(table.apply(x, axis), wanted, rtol=0, atol=1e-14)


def test_identity_leaves_the_axis_as_it_is():
    x = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(identity(4).apply(x, 1), x)


@pytest.mark.parametrize("seed", SEEDS)
def test_distance_is_the_worst_error_over_all_inputs(seed):
    rng = np.random.default_rng(seed)
    a = random_table(rng, 6, 5, 4)
    b = replace(random_table(rng, 6, 5, 2), inside=None)
    errors = np.abs((dense(a, 6) - dense(b, 6)) @ corners(6))
    np.testing.assert_allclose(row_distances(a, b), errors.max(axis=1), rtol=1e-13)
    assert distance(a, b) == pytest.approx(errors.max(), rel=1e-13)


def test_distance_ignores_how_the_taps_are_laid_out():
    plain = Table(np.array([[0, 1]]), np.array([[0.25, 0.75]]))
    shuffled = Table(np.array([[1, 5, 0, 1]]), np.array([[0.5, 0, 0.25, 0.25]]))
    assert distance(plain, shuffled) == 0


def test_shared_weights_are_the_same_matrix():
    table = padded_table()
    shared = replace(table, weights=table.shared_weights())
    np.testing.assert_allclose(dense(shared, 5), dense(table, 5), rtol=0, atol=1e-15)


def test_shared_weights_keep_an_infinity_from_becoming_nan():
    table, x = padded_table(), np.array([4, 4, 4, np.inf, -np.inf])
    with np.errstate(invalid="ignore"):
        assert np.isnan(table.weights * x[table.indices]).any()
    found = np.sum(table.shared_weights() * x[table.indices], axis=1)
    np.testing.assert_array_equal(found, [4, np.inf, -np.inf])


@pytest.mark.parametrize("real", [None, np.ones((1, 3), bool)])
def test_real_taps_that_repeat_the_border_keep_their_own_weights(real):
    table = Table(np.array([[3, 4, 4]]), np.array([[0.5, 0.625, -0.125]]), real)
    np.testing.assert_array_equal(table.shared_weights(), [[0.5, 0.625, -0.125]])


def test_trimmed_is_the_same_matrix_at_the_width_of_its_widest_row():
    table = Table(
        np.tile(np.arange(4), (3, 1)),
        np.array([[0, 1.5, 0, -0.5], [0, 0, 1, 0], [0.25, 0.25, 0.25, 0.25]]),
        inside=np.array([True, True, False]),
    )
    trimmed = table.trimmed()
    assert trimmed.taps == 2
    assert trimmed.indices[0].tolist() == [1, 3]
    np.testing.assert_array_equal(dense(trimmed, 4), dense(table, 4))


def test_trimmed_keeps_one_tap_of_a_table_of_zeros():
    assert Table(np.array([[0, 1]]), np.zeros((1, 2))).trimmed().taps == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_gain_is_the_largest_output_over_all_inputs(seed):
    rng = np.random.default_rng(seed)
    indices = np.array([rng.permutation(6)[:3] for _ in range(5)])
    table = Table(indices, rng.normal(size=(5, 3)))
    assert table.gain() == pytest.approx(np.abs(dense(table, 6) @ corners(6)).max(), rel=1e-13)


def test_gain_leaves_out_the_outputs_that_take_the_fill_value():
    table = Table(np.array([[0, 1], [0, 1]]), np.array([[1.25, -0.25], [9, 9]]), inside=np.array([True, False]))
    assert table.gain() == 1.5


def test_worst_case_amplifies_each_error_by_the_other_axes_gains():
    assert worst_case([0.5], [3]) == 0.5
    assert worst_case([1, 10, 100], [2, 3, 5]) == 1 * 15 + 10 * 10 + 100 * 6


@pytest.mark.parametrize("seed", SEEDS)
def test_worst_case_bounds_the_error_of_a_whole_resize(seed):
    rng = np.random.default_rng(seed)
    ours = [random_table(rng, 3, 4, 2) for _ in range(2)]
    theirs = [replace(table, weights=table.weights + rng.normal(0, 0.01, (4, 2))) for table in ours]
    difference = np.kron(*(dense(table, 3) for table in ours)) - np.kron(*(dense(table, 3) for table in theirs))
    errors = [distance(a, b) for a, b in zip(ours, theirs, strict=True)]
    gains = [max(a.gain(), b.gain()) for a, b in zip(ours, theirs, strict=True)]
    assert np.abs(difference @ corners(9)).max() <= worst_case(errors, gains)


def test_applying_a_padded_table_keeps_an_infinity():
    table = Table(np.array([[0, 1], [2, 2]]), np.array([[0.5, 0.5], [1, 0]]), real=np.array([[1, 1], [1, 0]], bool))
    assert table.apply(np.array([1, 3, np.inf]), 0).tolist() == [2, np.inf]
